"""Numbers on which the engine and the results must agree."""

# Interval limits are computed at these z values and interpolated between them.
INTERVAL_Z_VALUES = (1.0, 1.959963984540054, 3.0)
INDEX_OF_95 = 1

# In a model's margin, a bound or an x-range keeps this fraction of its prior density.
MARGIN_DENSITY = 0.01

# Values of x and y are squared and summed, so anything larger counts as infinite.
MAX_VALUE = 1e80

# Residuals with less than this fraction of the noise's variance are too small to hold a pattern.
NEGLIGIBLE_VARIANCE_RATIO = 0.2

# A different solution within this much log-likelihood of the best is worth a warning.
SECOND_MODE_GAP = 2.0

# Each elaboration of a model must exceed BIC's penalty by this much log-likelihood, so that clean
# data stay simple although the search tries so many.
EXTRA_COMPLEXITY_PENALTY = 3.0

# The probability that an outlier lies beyond a censoring limit, on each side that has one.
CENSORED_OUTLIER_PROBABILITY = 0.25
