"""Indices and codes that kernels and Python share.

K counts curves, P free parameters and V variables. A polynomial in x has T = 1 + 2V coefficients.
The vector theta holds the P parameters; for each curve a scale block (the level, the trend's T - 1
coefficients, the floor, the power, and a spline's log smoothing parameter); for each component the
T coefficients of its log mixing weight; and the family's shape parameters. Component K is the
outlier distribution.
"""

from unbraid._families.noise_model import FAMILY_VARIANTS

SCALE_BLOCK_EXTRAS = 3

GAUSSIAN, BINOMIAL, POISSON, NEGATIVE_BINOMIAL, GAMMA, LOGNORMAL, STUDENT_T, SKEWED = (
    FAMILY_VARIANTS.index((name, 0))
    for name in (
        "gaussian",
        "binomial",
        "poisson",
        "negative_binomial",
        "gamma",
        "lognormal",
        "student_t",
        "skewed",
    )
)
FAMILY_COUNT = len(FAMILY_VARIANTS)
FUSED = -1  # the program index of Gaussian noise with constant scales, which has its own loop

# A saved state is theta followed by these fields. The first four are its nuisance model.
(
    FAMILY,
    VARIANCE_MODEL,
    WEIGHT_DEGREE,
    HAS_OUTLIERS,
    OBJECTIVE,
    CRITERION,
    DEGENERATE_COUNT,
    STATE_FIELD_COUNT,
) = range(8)
# Rows of `Solution.states`. The best few solutions are kept from POOL on.
(
    WARM_START,
    BEST,
    BEFORE_STEP,
    BEFORE_M_STEP,
    BEFORE_CHANGE,
    WITH_OUTLIERS,
    BEFORE_SCAN,
    BEFORE_FIT,
    RANSAC_BEST,
    PROFILED,
    POOL,
) = range(11)
POOL_SIZE = 5
# Columns of `residual_statistics`. Each is a sum over a component's rows, so shards add up.
(
    COUNT,  # of weighted responsibilities
    ASSIGNMENT_COUNT,  # of the units whose component is not given by a label
    STANDARDIZED_RSS,
    THIRD_POWER_SUM,
    FOURTH_POWER_SUM,
    RSS,
    SQUARED_RESPONSIBILITY_SUM,
    SERIAL_SUM,
    SERIAL_VARIANCE,
    LAG_SUM,  # like the two above, with only the previous row
    LAG_VARIANCE,
    STATISTIC_COUNT,
) = range(12)
# Outcomes for a group.
FITTED, TOO_FEW_POINTS, TOO_FEW_X, NO_FIT, OUTSIDE_SUPPORT, ALL_CENSORED = range(6)
# Bits of `parameter_flags`.
UNDETERMINED, AT_BOUND, POORLY_SAMPLED = 1, 2, 4
# Bits of `disabled_features`.
ANNEALING, BALANCING, SWAPS, RESEEDING, NOISE_SELECTION = 1, 2, 4, 8, 16
# Tasks. Each of the first three includes the one before it: find the best solution; converge and
# compare it with competing modes; compute intervals. The last two serve large data sets.
SEARCH, FIT_WITHOUT_INTERVALS, FIT, EVALUATE, STEP = range(5)
RESUME = 5  # for a global fit: see `SharedSystems`

DROPPED = -2  # the label of an unusable row
LOG_ZERO = -1e250  # stands for -inf, and is safe in sums and differences
MIN_COMPONENT_COUNT = 0.01  # a component with less total responsibility is empty
MAX_DRAW_COUNT = 2048  # for each solution in the pool
MAX_SAMPLE_SIZE = 512
