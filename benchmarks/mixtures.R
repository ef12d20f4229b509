# Fit mixtures of polynomials with one R package; mixtures.py runs this.
# Arguments: package, noise, seeds, directory. The directory holds cases.csv and a NAME.csv for each case.
# Writes PACKAGE.csv there, one row per run.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
shared_noise <- arguments[2] == "shared"
seeds <- seq_len(as.integer(arguments[3]))
setwd(arguments[4])
if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) quit(status = 3)

with_flexmix <- function(starts, ...) function(data, k, degree) {
  model <- if (shared_noise) FLXMRglmfix(varFix = TRUE) else FLXMRglm()
  formula <- if (degree == 1) y ~ x else y ~ x + I(x^2)
  fit <- stepFlexmix(formula, data = data, k = k, nrep = starts, model = model, verbose = FALSE, ...)
  list(log_likelihood = fit@logLik, labels = clusters(fit))
}

with_mixtools <- function(data, k, degree) {
  powers <- outer(data$x, seq_len(degree), "^")
  capture.output(fit <- regmixEM(data$y, powers, k = k, arbvar = !shared_noise))
  list(log_likelihood = fit$loglik, labels = max.col(fit$posterior))
}

methods <- if (package == "mixtools") list(mixtools = with_mixtools) else list(
  "flexmix, 1 start" = with_flexmix(1),
  "flexmix, 10 starts" = with_flexmix(10),
  "flexmix, 10 starts, minprior=0" = with_flexmix(10, control = list(minprior = 0)),
  "flexmix, 10 starts, concomitant" = with_flexmix(10, concomitant = FLXPmultinom(~ scale(x)))
)

run <- function(method, case, data, seed) {
  set.seed(seed)
  start <- Sys.time()
  fit <- tryCatch(
    methods[[method]](data, case$k, case$degree),
    error = function(error) list(log_likelihood = -Inf, labels = rep(1, nrow(data)))
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  labels <- paste(fit$labels, collapse = " ")
  data.frame(case = case$name, method, seconds, log_likelihood = fit$log_likelihood, labels)
}

cases <- read.csv("cases.csv")
runs <- list()
for (row in seq_len(nrow(cases))) {
  data <- read.csv(paste0(cases$name[row], ".csv"))
  if (row == 1) {  # R compiles a function, and grows its heap, only after some use
    few <- data[seq(1, nrow(data), length.out = 50), ]
    for (method in rep(names(methods), 3)) run(method, cases[row, ], few, 0)
  }
  for (method in names(methods)) {
    for (seed in seeds) runs[[length(runs) + 1]] <- run(method, cases[row, ], data, seed)
  }
}
write.csv(do.call(rbind, runs), paste0(package, ".csv"), row.names = FALSE)
