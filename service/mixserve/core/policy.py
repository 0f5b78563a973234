"""Every threshold of a run, of soundness, of the search and of the choice. docs/search.md has what each move buys.

Heights and gains are in log-likelihood. Work is in the nanoseconds of `ModelSpec.pass_cost`, never of a real clock.
"""

# The E-step
EXACT_CUTOFF = -600.0  # the least log responsibility that counts, where a far component must feel the data's pull
FAST_CUTOFF = -37.0  # below float64's precision, so as exact; but a block skips the components that are far from it

# One run of EM. Lengths are in each coordinate's unit: a change that visibly alters its component.
REMEMBERED_STEPS = 20  # by L-BFGS; more hardly shorten a run
PLAIN_STEPS = 3  # of EM's own at first, while a leap could land in another basin
LONGEST_LEAP = 0.5  # longer accelerated steps are too often refused
LONG_EM_STEP = 0.75  # where EM's own step is this long, it is safer than a leap
FORGETTING_STEP = 3.0  # the curvature from before such a step says nothing of after it
LONGEST_SCORING_STEP = 2.0  # in a logarithm, where its information fades
STRETCH = 3.0  # by which leaps grow while the likelihood curves the wrong way
MOST_FAILED_LEAPS = 2  # then EM's own step is taken, which cannot fail
ROUNDING_ERROR = 4e-15  # of a log-likelihood, relative
CAUTION = 0.02  # the foreseen gain misses directions that no step has tried, so it must be this far under tolerance
CALM_STEPS = 3  # for this many steps
NOTHING_LEFT = 1e-8  # or once, at this share of that
NEAR_SADDLE = 1e-9  # the most gain to stop at while two components nearly coincide: they may yet part, slowly at first
NEAR_TWINS = 0.3  # how near that is
STILL_GROWING = 1e-3  # the relative gain in weight at which a nearly empty component may have a future
MOST_STALLS = 30  # steps that gain only rounding error, after which that is all that can be asked for
STALLED_GAIN = 1e3  # in rounding errors: what may then still be foreseen

# When a trial gives up
TRIAL_TOLERANCE = 0.05  # enough to tell optima apart; only the winner goes on to the caller's
TRIAL_ITERATIONS = 300  # a longer trial is crawling along a ridge
EMPTIED = 0.01  # observations, below which a component never comes back
PROGRESS_FADE = 0.4  # of the largest recent gain, at each step
CRAWLING = 1e-3  # where steps are cut to less than this share of the foreseen leap, so is the hope of its gain
STEPS_OF_HOPE = 8  # a trial is outrun if so many such gains would not reach its target
STEPS_OF_LAST_HOPE = 100  # in all, for a candidate that must contend. A missed cluster shows slowly at first
STEPPING_STONE = 15.0  # the target's distance below the best, at most: an optimum there may still lead beyond it
RETURNED_SHARE = 0.2  # of the tolerance: a trial that foresees the best's height within this has found it again
NEAR_BEST = 0.06  # so has one within this height for each observation, and this squared distance in units

# Soundness
FLAT = 1e-6  # of a column's spread: a component with less left, given the other columns, has lost a dimension
FINEST_SPREAD = 1 / 20  # of the resolution: a narrower component lies within one recorded value
HALF_OBSERVATION = 0.5  # what must lie off a component's heaviest value, and what it must hold at all
OFF_ONE_VALUE = 0.01  # or this share of it, if less
SPAN_MARGIN = 0.5  # rows beyond those that a component can fit perfectly
TWINS = 0.01  # in standard errors of one observation
NARROW = 2.0  # times n, for trace(S·Σ⁻¹): chance brings a few of n values about this close
CLUMP_EVIDENCE = 3.0  # times ln n: a narrow component must gain what BIC asks of it, twice over
WELL_FILLED = 10.0  # observations. Positive data span decades, beside which such a component near 0 only seems narrow
WIDE_FOR_ITS_PLACE = 2.0  # over √n: the least spread of such a one, as a share of its centre
SCANT_ROWS, SCANT_ALLOWANCE = 3.0, 10.0  # under 3d − 10, any rows are nearly flat, and must gain more than AICc expects
OUTDONE = 2.0  # by how much a smaller model must beat an optimum to rule it out
SPIKE = 120.0  # about the most that collapsing onto one observation can add

# Fresh starts
GREEDY_SEEDS, GREEDY_SEEDS_PER_LOG = 3.0, 1.5  # candidates for each k-means++ seed, and more for each e-fold of K
LLOYD_FROM = 3  # dimensions, from which a seed's own noise hides its cluster
LLOYD_IN_PLANE_FROM = 8  # components, from which rough seeds let them stretch across one another's clusters
LLOYD_STEPS, LLOYD_GAIN = 30, 1e-3  # at most; and the least relative gain of one, over d
NARROWEST_BROAD = 0.5  # over K: the least share of the data's covariance that a broad start has
SCATTERED_LEAST, SCATTERED_MOST = 0.3, 0.8  # of a fair share, and of all: the points of an overlapping component
TIED_POINTS_VARIANCE = 0.01  # of the data's, for a component that starts on points that are all equal
ROWS_FOR_CORRELATIONS = 3.0  # times d. With fewer, a start's correlations are damped
COMPLETIONS = 8  # of a start that leaves parameters open

# Moves. Each share is of the trials that the moves before it have left.
BORROW_SHARE = 0.25  # of a parent's moves may take a component from another optimum
UNLIKE = 0.5  # a component this far from all of another optimum's is worth borrowing
EXCHANGE_SHARE = 0.4  # where two families could trade clusters
REMIX_SHARE = 0.15
SHAKE_SHARE = 0.12
SPLIT_SHARE = 0.5  # the rest relocate
HAND_OVER_SHARE = 0.7  # how often a neighbour takes over the rows of a component that leaves
NEIGHBOUR_NOISE = 8.0  # the most that chance scales a squared distance by, so that the second nearest gets a turn
EVEN_SPLIT_SHARE, LEAST_SPLIT = 0.6, 0.1  # otherwise either part gets at least this
HALO_SHARE = 0.15  # of splits are into a core and a halo, not side by side
CORE_LEAST, CORE_MOST, HALO = 0.02, 0.5, 1.5  # their covariances, over the whole's
SPLIT_DISTANCE = 0.8  # of even parts from the whole's mean, in standard deviations: that of a half-normal's mean
POWER_STEPS = 4  # at most, towards the longest axis: with few, other axes get a turn
BULGE_EVERY, BULGE_FROM = 3, 3  # moves, where covariances are shared; and dimensions, from which a random axis misses
BULGE_STEPS = 12  # of the power method, which bring out an axis that is half as long again as the rest
SHAKE_LEAST, SHAKE_MOST = 1.2, 4.0  # the widening of a covariance that lets captured points leave
SHAKE_CORRELATIONS, SHAKE_NUDGE, SHAKEN_OTHERS = 0.9, 0.5, 2.0  # what is kept; in standard deviations; components
RELOCATED_WEIGHT = 0.7  # of the points that it is put on, since the others keep some
RUN_SCAN_SHARE, RUN_SCANS, RUNS_PER_PLACE = 0.7, 60.0, 4  # on a line, runs of sorted values are cheap to try
BALL_SCANS, LARGEST_BALL = 8.0, 1.5  # neighbourhoods are dearer; the largest is this many fair shares
CROWDING_DIMENSIONS = 1.3  # over d: how often to trust a nearest-neighbour density, which fades to noise with d
CROWDING_NEIGHBOURS = 10.0
BALL_VOLUME = 1.2  # the log of an even ball's volume over its standard deviations' product, for each dimension

# Effort
ELITE = 3  # the optima that moves are made from. Each gets half as many as the one above
ELITE_HEAD_START = 8  # moves, so that a newcomer catches up without taking every turn
DONORS = 16  # the optima that lend components
KEPT_OPTIMA, RECENT_TRIALS = 32, 128
SAME_OPTIMUM = 0.01  # in height
REAL_GAIN = 0.1  # a smaller one does not renew the search's patience
MOVES_PER_PARENT = 4  # in a round; and as many fresh starts, after the first rounds
FIRST_ROUND, SMALL_ROUND, LARGEST_ROUND = 8, 16, 32  # trials. Early and costly rounds are small, to steer sooner
CHEAP_PASS, COSTLY_PASS = 2e4, 2e5  # work. Above the second, two trials go first, to give the others a target
PATIENCE, PATIENCE_PER_COMPONENT = (
    6,
    4,
)  # trials without a gain that end any search; twice as many with several families
UNSOUND_PATIENCE = 8  # times that, while no sound optimum is known
NEAR_MISS, NEAR_MISS_SHARE = 60.0, 0.05  # so many trials that end this close below the best show a rugged likelihood
FEW_RETURNS, MANY_RETURNS = 0.2, 0.6  # shares of trials that find the best again: doubt fades from one to the other
RUGGED_TRIALS = 26  # for each component and each two dimensions, in a rugged likelihood
RUGGED_COMPONENTS, RUGGED_DIMENSIONS = 16, 12  # beyond which more trials no longer pay
CLOSE_RIVAL, TRIALS_PER_RIVAL = 5.0, 50  # a small problem may spend so many on each optimum this near the best
TYPICAL_PASSES = 20  # of a trial
THREAD_WORK = 4e5  # worth handing to another thread
SLICE_WORK = 1e7  # between looks at the clock
CHEAP_WORK = 5e7  # what a small problem with many optima may spend in any case
SAMPLE_WORK = 2e9  # what a search of a random sample may spend without a gain
SCANT_WORK = 5e8  # where a far cluster is too small for its component, which then has countless places to try
MOST_WORK = 1.5e10  # after which any search ends
SEARCH_TIME_SHARE = 0.8  # of time_limit. The rest is kept for finishing the best optimum
LEAST_EXTRA_TIME = 0.3  # seconds that a test, or the intervals, get after a fit that took all of time_limit
ALARMED_PASS = 3e7  # work. A longer pass may be halted part-way, since a few of them can break time_limit
LONG_PASS = 5e8  # work. With a longer one, not even the pass that scores the fit may outlast the grace
WIDE = 200  # columns, from which making the data ready can by itself break time_limit
START_PASSES = 10  # on the sample: about the work of making a start
GRACE_SECONDS = 0.9  # past time_limit, before work that has no fit to give back is stopped
ALARM_SECONDS = 0.25  # past time_limit, less one pass, before EM is halted
SCORING_SECONDS, MOST_SCORING_SHARE = 0.5, 0.25  # that pass counts as at most so long, plus that share of time_limit
HASTY_ROWS, HASTY_ROWS_EACH = 128, 8  # that a last start is made from: at least, and for each component
IMPOSSIBLE_CANDIDATES = 10  # after so many and no other, a choice tries the one with every component
CLOSING_PASSES, MOST_CLOSING_SHARE = 4, 0.6  # kept from the search where passes are long; and at most, of time_limit

# Regrouping
REGROUPED_PASS = 5e4  # work. Below it, trying every move in full takes some hundredths of a second
NEIGHBOURS = 3  # the nearest components, of which one may be merged with
BRIEF_ITERATIONS = 8  # show where a start has gone wrong
SPLIT_ITERATIONS = 6  # show most of what a split gains
REGROUPING_GAIN = 2.0  # by which a split must outweigh a merger; chance gives about as much
LARGEST_SETBACK = 2.0  # in one row's log density. More is an outlier's, and would outweigh all the other rows
SINGLE_MOVES = 4  # tried one by one, when all the moves at once have failed
TANGLED = 2.0  # in log density: a component that comes this near to another's at that one's centre crosses it
LEAST_TANGLE, TANGLE_STARTS = 4, 2  # components, since splits and mergers set fewer right; and fresh starts for them
CHANCE_MARGIN = 2.0  # over what the best of all splits gains on normal clusters, at most: its numbers and 2 ln K
PASSES_FOR_SOUNDNESS = 1500  # what a search may spend on a sample whose fit explains it, but is unsound
SETTLED_RATIO = 3.0  # a merger that loses so many times the best split's gain is not made up for by any other split

# Large data
LONE_SAMPLE = 2000  # values that start a single component
LEAST_VARIATION = 1e-3  # over the mean. With less spread, an estimate from averages would lack digits
LEAST_SAMPLE, MOST_SAMPLE = 5000, 50_000  # rows
SAMPLE_PER_NUMBER = 25  # rows for each component and each of d + 4
UNCORRELATED_DIMENSIONS = 6  # the most that d counts for without correlations, since each row then informs all numbers
LARGER_SAMPLE = 10  # times the sample: where components remain in doubt, regrouping is repeated on so many rows
SLACK, SLACK_PER_COORDINATE = 3.0, 1.5  # how far below the best on a sample the best on all the data may lie
FINALISTS, FINISHED = 8, 4  # optima that are scored on all the data; and that may be run there
REHEARSAL_TOLERANCE, REHEARSAL_ITERATIONS = 1e-3, 1000  # on the sample, where passes are cheap
PLAINLY_SPREAD = 100  # a lone component on so many distinct values has not collapsed, and no pass need show it
APART = 1e-3  # the labels' entropy for each row, under which EM's own step is all but exact and needs no rehearsal
REPAIR_STARTS = 16  # for a component that fails on all the data
RAREST_ROWS, RARE_CLUSTERS = 512, 6  # the least likely rows join the sample, and are scanned for clusters
ROUGH_COMPONENTS, ROUGH_ITERATIONS, ROUGH_FULL_UP_TO = 10, 15, 12  # the model that finds them is cheap

# The choice among models
CONTENDING = 10.0  # a candidate whose criterion is within this of the best's is searched in full
OVERTAKING = 2.0  # how much a criterion may yet fall when a fit moves from a sample to all the data
REACH = (0, 8, 4, 2)  # by the number of entries with a choice: how many components from the best every count is tried
ROWS_PER_PARAMETER = 2  # with fewer, full covariances overfit, and the default chooses the type too
ROWS_PER_COLUMN = 2  # with no more, even one covariance for all predicts new rows worse than none
IMPATIENT_PASS = 1e5  # work. Below it, a trial that is far behind may crawl on, and now and then finds a hidden cluster
DEAR_CORRELATIONS = 5e4  # work, for a pass of one full component. A walk of tied ones then takes tenths of a second
WALKED_TYPES = ("VEV", "tied", "diagonal")  # they find different clusters; "full" serves for VEV if rows are many
CHANCE_GAIN, CHANCE_SHARE = 2.0, 0.25  # for each spare parameter: at most; and times ln n, half of BIC's price
VEV_UP_TO = 16  # columns. With more, VEV has nearly all the parameters of "full", and its runs are far longer
MOST_SPARE = 2  # counts that gain only by chance, after which no larger is tried. One may have missed a cluster
OUT_OF_REACH = 50.0  # in the criterion. A type that has risen so far, or would end so far behind, is left
WALK_BEYOND_BEST = 3  # components, after which a type's criterion seldom turns again
SAME_MASS = 3.0  # rows. Two fits whose components differ by fewer are the same start
DEEP_WORK, RIVAL_WORK = 6e7, 2e6  # of a full search among many types: the leader's; and a rival's, which seldom pays
DEEP_PASSES_PER_ROW, LEAST_DEEP_PASSES = 10, 500  # a cap on both, since few rows have few partitions to try
FAR_SHORT = 0.25  # for each row. A type that ended so far below what it needs gains too little from another start
STARTS_AT_GIVEN_COUNT = 6  # for each type. All fourteen then take less work than a choice of the count too
LEADERS = 5  # the candidates that start their neighbours
DEEPENED = 4  # among many types, only so many leaders are searched in full
DEEP_GAIN_SHARE = 0.5  # of what a full search has gained: by so much more may a brief one's criterion be off
BRIEF_MOVES, FULL_MOVES, DELETIONS = 3, 6, 3  # starts from the next smaller count's optimum, and from the next larger's

# Shrinkage, where the covariance type is chosen. It fades with the square of the rows that a component lacks.
ENOUGH_ROWS = 12.0  # times d + 1. With so many, a covariance's error costs about a quarter of a unit for each new row
PRIOR_ROWS, PRIOR_ROWS_PER_COLUMN = 5.0, 1.0  # of the common shape, for an empty component; with correlations, more
FEW_ROWS_COST = 0.5  # times d + 1, twice with correlations: BIC asks too little of one that can pick its few rows
MEAN_ERROR_ROWS = 2.0  # new rows lie (m + 1)/(m − 1) times as far from the mean of m, in squares, as those m do
TARGET_RIDGE = 1e-10  # of its correlations, for an inverse. More would favour the models that are not shrunk

# Common factors
MANY_COLUMNS = 16  # with fewer, a model with correlations neither hides clusters nor makes them up
MOST_FACTORED = 512  # columns. With more, one model with correlations takes hundreds of megabytes
SAME_CLUSTERS = 0.9  # the share of the rows on which two fits agree, if they have found the same
FACTOR_SHARE = 0.3  # of the columns, at most: so many still spare half of a covariance's parameters
ROWS_PER_FACTOR = 4  # with fewer, a factor is as likely to be noise
LEAST_UNIQUENESS = 0.005  # of a column's variance, as is usual: the maximum often lies at 0
FACTOR_STEPS, FACTOR_TOLERANCE = 20, 1.0  # at most; and a change in the criterion that is too small to decide a choice
FILLING_STEPS = 8  # each leaves of a missing cell's error about the share of its row that is missing

# Heaps
HEAP_RATIO = 5.0  # a heap occurs at least this often, and this many times as often as its neighbours lead one to expect
HEAP_EVIDENCE = 8.0  # the log-likelihood ratio of its ties, beyond what the best of so many values has by chance
HEAP_NEIGHBOURS, OTHER_HEAPS = 8, 3  # distinct values on each side; and how many of them may be heaps too
FEWEST_LEVELS = 5  # with no more distinct values the data are levels, and none of them is irregular
MOST_HEAPS = 16  # the heaviest. More would be a distribution of their own
GRID_WIDENING, GRID_SHARE = 2.1, 0.8  # so many of a histogram's bins are at most this much wider than the one before
PREFERRED_RATIO = 2.5  # over a neighbour, for a value that people may have rounded to
ROUND_PEERS, ROUND_REACH = 4, 10  # so many such values on one coarser grid, within so many steps, are rounding
EMPTY_STEPS = 3  # on a grid, the steps on each side that show whether a value stands alone
HEAVY_ROW = 0.995  # the quantile of survey weights that one row may have

# Outliers
OUTLIER_SHARE = 0.03  # at most, at each end of a column. More are part of the distribution
FEW_OUTLIERS, ROWS_PER_OUTLIER = 3, 6  # small data may have this many, if they have so many rows for each
TAIL_GATE = 4.0  # an exponential tail passes the quick look once in e⁴ times
TAIL_LENGTH, TAIL_PER_OUTLIER, TAIL_SHARE = 50, 4, 0.5  # the values that show how heavy a tail is; at most that share
RESIDUAL_TAIL = 200  # that length, for what a fit leaves: its components have evened out the shape of the data
STRETCHED = 2.0  # a tail's span from 10% to 1% over that from 30% to 10%. A normal has 1.4, an exponential 2.1
CLEAR_GAP = 12.0  # few values show no tail. An outlier lies beyond so many times their reach,
COMPACT = 4.0  # if that reach is within so many IQRs
OUTERMOST = 16  # rows, whose weights show what one observation weighs
FALSE_ALARM = 1e-3  # how often a tail of any heaviness may be taken for outliers
RESIDUAL_ALARM = 0.03  # the same for what a fit leaves, where long tails are excused and a false alarm costs only time
ISLAND_DRAG = 2.5  # a background that has only small clusters to take may take this many times their rows
GROSS, STRAY = 5.0, 3.0  # minus the log of the chance of lying so far: for the typical outlier, and for the nearest
OUTLIER_GAIN = 20.0  # the background must gain this for each observation that it takes: six standard deviations
BACKGROUND_SHARE = 0.25  # a background that takes more, beside the codes, models the data and not their dirt
FILLING, DWARFING = 17.1, 3.0  # 2πe: a normal wider than its range² over this is thinner than a uniform; in spreads
ISLAND_RADIUS, ISLAND_MOAT, ISLAND_PURITY = 0.25, 0.6, 0.9  # in its distance from the centre; its share within the moat
ISLAND_AMONG_STRAYS, ISLAND_PROBES = 5, 200  # fewer may lie together by chance; the rows tried as a centre
STANDING_OUT = 4.0  # standard deviations, which a cell passes by chance once in 16,000 times
ISLAND_ROWS = 6  # are a cluster in any number of columns; d + 2 are, if that is fewer

# Codes in one column of rows
SENTINEL_SHARE = 0.4  # of the rows, at most
SENTINEL_GAP = 0.3  # from the rest, in the column's range without its outer tenths: nearly a standard deviation
NEXT_TIER = 6.0  # times the range of a few uneven levels: a price that lies within so much of them is no code
SENTINEL_PROBES, OWN_NEIGHBOURS = 40, 0.8  # rows; if this share have their nearest among themselves, they are a cluster

# Coarse columns
STEP_VARIANCE = 0.1  # in squared steps. At an even spread's 1/12, parting a rare yes from no still gains a little
DUMMY_VARIANCE = 0.2  # the same in dependent columns, such as a category's dummies, where one parting gains in several
COARSE_STEP = 0.25  # of a column's standard deviation: some cluster may then lie on one level
LEVEL_SHARE = 0.1  # so may one if a level holds this share of the rows
ROWS_PER_LEVEL = 20  # and with so many on the average level, a thin component could follow each
MOST_TIERS = 12  # uneven levels that all repeat, such as prices or doses. More are measurements
WIDEST_GAP = 2.5  # usual steps. Rounding a second time makes gaps of one and two; a wider one has levels left empty
COARSER_GRID = 10  # steps. If most values lie on such a grid, it is the one that a component could follow
NEARLY_EMPTY = 0.25  # of the rows have a cell, or fewer. The other columns then place a component, however few it has
CELLS_PER_COLUMN = 8  # times d + 1. With fewer in such a column, one of a few components may fit its own exactly
DEPENDENT_SPREAD = 1e-4  # of a column's spread: the least blur, far above what counts as flat
FINE_STEP, ON_ONE_VALUE = 0.1, 2.0  # in standard deviations; and in blurs, the variance of a component on one value
SLIGHT_BLUR = 0.2  # of a component's variance. Where it is nowhere more, the last run does without it

# Latent classes
LEAST_LOG_SHARE = -30.0  # of a level in a class: next to 0, yet near enough for EM to come back from
RARE_LEVEL_UNIT = 2.0  # the most that a log probability's unit grows to as its level fades
LEVEL_GROWING = 0.02  # the relative gain in a step at which a rare level may have a future
LEVEL_SPREAD = 0.5  # of a level's indicator among the search's points: that of an even split
TABLE_SAMPLE_PER_NUMBER = 10  # searched rows, for each component and each dimension of the points
MOST_TABLE_SAMPLE = 10_000  # and in all
NOISY_RIVAL_WORK = 2.5e9  # on a random sample, a class too many only crawls after the sample's noise
LEAST_MIXED_IN, MOST_MIXED_IN = 0.05, 0.7  # the share of the whole table's probabilities in a start's
UNSAMPLED_SHARE = 1e-5  # what a level starts with if the searched sample lacks it
NEARLY_ALL_DIFFERENT, FEW_LEVELS = 0.5, 20  # levels for each cell, and in all, above which text only names the rows
MOST_LEVELS = 1000  # of all columns together. The search holds a number for each level and sampled row
MOST_CODES, MOST_CODES_FROM_0 = 10, 5  # under "auto", so few whole numbers are ratings or codes, and no counts
LOWEST_COUNT = 2  # whole numbers that come no nearer to 0, such as ages, are measurements
OVERDISPERSED = 10.0  # the variance over the mean, beyond what a few Poisson classes would explain
SKEWED = 1.5  # positive amounts with more skewness are lognormal, if their logs have under half as much
FENCED_SHARE, FENCE = 0.02, 5.0  # without that share at each end, a column has a range; so many beyond it is gross
FEWEST_FENCED = 20  # values, below which none is judged

# Regressions
EXACT_FIT = 1e-10  # of the outcome's spread: a line with less scatter has collapsed
RIDGE = 1e-10  # of the information's diagonal, for a component whose rows lack a level
SLAB_SHARE = 0.5  # of fresh starts, and of moves
SLAB_SCANS, SLAB_STEPS = 12.0, 2  # planes that are tried, at most; and how often each follows its slab
THINNEST_SLAB = 0.3  # of a fair share of the points
START_RIDGE = 1e-4  # of the data's variances, for a start from rows in which a covariate hardly varies
COUNT_NOISE = 0.25  # of the outcome's variance on the link's scale: what moves take a count's scatter to be
CERTAIN = 0.1  # the variance of all a logistic's forecasts together. One pair of rows out of order gives more
COLLINEAR = 1e-10  # the least share of a covariate's variance that the others must leave unexplained
RUNAWAY = 50.0  # the standard error of a log or a logit, for a typical row, at which a coefficient is infinite
