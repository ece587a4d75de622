"""What work costs on a typical machine. Every plan is made from these figures, and never from the clock.

The unit is the time of one float64 operation of a large matrix product on two cores. A wrong figure makes a
fit slower, and never changes what is certified.
"""

# Memory.
#: Reading one stored entry of a matrix, as part of a whole row.
READ_COST = 32.0
#: Storing one entry, in memory that the system has yet to supply.
WRITE_COST = 400.0
#: Picking one entry out of a stored row: beside the last one, and far from it.
NEAR_PICK_COST, FAR_PICK_COST = 50.0, 300.0
#: A kernel entry that costs less than this is computed again rather than copied across the diagonal.
MIRROR_COST = 80.0

# One kernel entry.
#: exp(−γ·distance) on dense points, before the features are counted.
DECAY_COST = 48.0
#: Each feature of a squared distance, and of an absolute one.
SQUARED_FEATURE_COST, ABSOLUTE_FEATURE_COST = 1.7, 3.5
#: A function of a dense dot product before the features are counted, and each feature.
DOT_COST, DOT_FEATURE_COST = 100.0, 2.0
#: Either kind on sparse points, before the stored values are counted.
SPARSE_COST = 250.0
#: An entry of a user's kernel, of which nothing is known.
UNKNOWN_KERNEL_COST = 400.0
#: An entry that is looked up in a whole kernel matrix.
LOOKUP_COST = 100.0
#: What centring a kernel on one point adds.
RECENTRING_COST = 50.0
#: What adding or multiplying kernels adds, or combining their entries into those of a standard form.
COMBINING_COST = 50.0
#: With fewer features than this, expanding ‖x − z‖² into dot products saves nothing.
FEATURES_TO_EXPAND = 5
#: With fewer rows than this, one rectangular pass is quicker than half as many entries in square tiles.
ROWS_FOR_SYMMETRY = 700
#: The Python around one request for kernel entries.
CALL_OVERHEAD = 2e7

# float32.
#: What is left of a fused kernel's cost. The costs of memory halve.
FLOAT32_SHARE = 0.45
#: On fewer rows than this, float32 saves less than its extra rounds cost.
ROWS_FOR_FLOAT32 = 550

# Steps.
#: What one SMO step spends on each variable of its block, and on itself.
STEP_COST, STEP_OVERHEAD = 70.0, 2e4
#: What one SMO round spends on each entry of its block: to compute it, and in the steps.
BLOCK_ENTRY_COST = 150.0
#: What one SMO round spends on each variable, to find the violators and to choose among them.
VARIABLE_COST = 3000.0
#: The Python around one round, and around one solve within a Newton round.
ROUND_OVERHEAD, SOLVE_OVERHEAD = 5e7, 1e7
#: What a step of coordinate descent spends on each stored value of its row, and on itself.
VALUE_COST, ROW_COST = 200.0, 4000.0

# Interior-point steps.
#: One operation in LAPACK on one thread, and in a sparse product or factorisation.
LAPACK_COST, SPARSE_FACTOR_COST = 4.0, 200.0
#: What a step spends on each stored value of a sparse matrix, and on the Python around it.
SPARSE_ENTRY_COST, SPARSE_STEP_OVERHEAD = 1e4, 6e8
#: Finding from a sample whether K's rank is below r costs this times r².
RANK_SAMPLE_COST = 1e4

# Threads.
#: The least work that pays for waking a thread: for kernel tiles, and for a ``wavefront``.
SMALLEST_TILE_TASK, SMALLEST_WAVE_TASK = 1.5e7, 1e7
#: Where a job is cut finer towards its end, the least work that pays for setting up one more tile.
LAST_TILE_TASK = 1e8
#: The most work in one task of kernel tiles, and of a factorisation. More would keep Ctrl-C waiting.
LARGEST_TILE_TASK, LARGEST_FACTOR_TASK = 2e9, 4e9
#: The least work that pays for a round trip to a cluster's workers.
SMALLEST_REMOTE_TASK = 4e9
#: The unit in seconds. It only tells how long to wait for a cluster.
SECONDS_PER_OPERATION = 5e-12
