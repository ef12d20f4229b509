"""The thresholds of the global search, with their reasons. benchmarks/miss_rate.py tests them.

A stall count is the number of consecutive moves that have not raised the criterion.
"""

# Comparing solutions.
SAME_CRITERION = 0.03  # three times the optimizer's tolerance: closer solutions count as one
COMPETING_GAP = 6.0  # a solution further behind has under 1/400 of the best one's likelihood
RETURN_DISCOUNT = 0.75  # multiplies the stall limit when an independent start finds the best again

# Avoiding slow noise models; see `local_search`.
MAX_DEFERRED_ITERATIONS = 30  # a least-squares fit that is slower and leaves a pattern is wrong
MAX_SCREENING_CHANGE = 0.2  # of the rows; beyond it, the screening model has other local maxima
SCREENING_TOLERANCE = 0.1  # of the best noise model's gain, which differs between solutions

# Lack of fit. Each diagnostic is divided by a value that a correct curve seldom exceeds.
MAX_SERIAL_Z = 3.0
MAX_SCALE_Z = 3.0  # of the RSS, against a known scale
MAX_COUNT_Z = 2.5  # of a curve's count, against its known mixing weight
MAX_JARQUE_BERA, JARQUE_BERA_PER_CURVE = 9.0, 3.0  # overlap distorts each curve's residuals
MIN_RELATIVE_PIVOT = 1e-6  # below this, a curve is at a degenerate limit of its formula
MAX_UNEXPLAINED_FRACTION = 0.3  # a wrong nonlinear term seldom explains more than the rest
MAX_RESIDUAL_FRACTION = 0.5  # of the variance of y; more may hide a curve among outliers
MIN_AFFECTED_ROWS = 13.0  # a term that affects fewer rows can fit them by chance
SCAN_MARGIN = 10.0  # over 2 log n, about the largest squared z of a window or a frequency in noise
MIN_LACK_OF_FIT_LEVEL = 0.1  # the level when a diagnostic is just above its limit
OUTLIERS_AT_FULL_LEVEL = 4.0  # so many outliers could be the rows of a missed curve

# The nonlinear terms of a single curve; see `measure_terms`.
MIN_TERM_GAIN = 25.0  # the best of many trials can gain nearly this much from noise in few rows
SAFE_TERM_GAIN = 75.0  # below it, a wide shape on a baseline can imitate a narrow one
CHANCE_GAIN_MARGIN = 4.0  # over log n, about what a wave or a peak gains from noise
MIN_PRECISION, MIN_PRECISION_IN_SUM = 10.0, 40.0  # the terms of a sum can imitate each other
LEVEL_PER_UNLIKE_TERM = 0.3  # of the full search, for each term of a mixed sum after the first
PRECISION_RANGE = 5.0  # a precision this many times below the minimum gets the full search

# The diagnostics have little power for a curve with few rows, or with ambiguous ones.
MIN_ROWS, MIN_ROWS_PER_PARAMETER = 12, 4
MIN_MEAN_RESPONSIBILITY, MIN_MEAN_RESPONSIBILITY_AT_KNOWN_SCALE = 0.8, 0.65

# Limits on one search, which keep its time polynomial in the size of the problem.
MIN_MOVE_LIMIT = 40
ROW_VISIT_LIMIT = 3e6  # further moves times rows times curves
COST_LIMIT = 2e9  # see `add_cost`; a second or two

# Initial values.
MAX_GRID_LEVEL = 4  # each level doubles the locations and quadruples the frequencies of a scan
PHASE_STEP = 2.0  # radians at the far end of x, between frequencies; within a peak's main lobe
LOWEST_BAND_STEPS = 24  # frequencies at grid level 0, up to about 8 cycles
DEFAULT_LOG_RANGE = 3.5  # of the sizes that a scan of a scale parameter tries first
MIN_RELATIVE_POWER = 0.3  # a weaker periodogram peak cannot win once its frequency is exact
MAX_NEGATION_LOSS = 40.0  # in chi-squared on a binned sample, for a full optimization to follow
