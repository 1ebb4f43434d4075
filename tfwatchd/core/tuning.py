"""The tuned numbers of the stall and slowdown rules, each with the case that it protects."""

# What counts as no work. It is never zero, since background threads tick on through a hang.
BACKGROUND_CORES = 0.05  # progress bars, trackers and heartbeats, for each rank
IDLE_CPU_RATIO = 0.15  # a large job has more of those
MAX_IDLE_CORES = 0.25
IDLE_GPU_RATIO = 0.03  # a desktop on the same GPU
WORK_BYTES_PER_SECOND = 256 << 10  # more than logs take
TRANSFER_BYTES_PER_SECOND = 4 << 10  # on sockets: more than a tracker's heartbeat takes
WORK_FAULTS_PER_SECOND = 5  # a job that swaps hard uses no CPU

# The main thread wakes for each step.
STEPPING_CORES = 0.015  # with less when well, the job sleeps a lot or trains in another thread
PULSE_CORES = 0.0015  # a few polls a second stay under this, and a step a second is above it
WAKING_CORES = 0.00005  # one session.run in some seconds
STOPPED_RATIO = 0.1  # of its usual CPU time
HELPERS_RATIO = 0.2  # of the job's CPU time; a log writer alone says nothing about steps
ASLEEP_RATIO = 0.01  # what those threads do on timers of their own
MOSTLY_RATIO = 0.7  # of the samples
FLAT_OUT_CORES = 0.7  # the GIL holds Python to one core
WORKING_CORES = 0.15  # of a rank or a worker; NCCL's watchdog, a bar and a tracker together use less
SAVING_BYTES_PER_SECOND = 1 << 20  # beyond twice the usual

# A GPU that waits in a collective is fully used, at low and flat power.
SPIN_RATIO = 0.95
SPIN_POWER_RATIO = 0.55
FLAT_POWER_RATIO = 0.25
SPIN_MEMORY_RATIO = 0.01  # where the power does not tell
# By a GPU's own counters, real work moves memory or multiplies matrices. NCCL's kernel holds few of its cores.
GPU_WORK_RATIO = 0.05
SPIN_CORES_RATIO = 0.5
WAITING_POWER_RATIO = 0.75  # one that waits for part of each step

# A loop that gets nowhere keeps nothing. A shuffle buffer and a compiler do.
LOOP_BYTES_PER_SECOND = 16 << 10
LOOP_WAIT_RATIO = 0.995  # of the stack samples; even a starved job spends more than the rest on its steps

# The trainer's load: how busy its GPU is, or else the threads that train, against the usual.
WORKING_GPU_RATIO = 0.2  # a GPU that is less used than this when well says nothing by falling
UNDERUSED_GPU_RATIO = 0.5
BUSY_GPU_RATIO = 0.7
CRAWL_RATIO = 0.35
USUAL_RATIO = 0.7
UNCHANGED_RATIO = 0.85  # longer sequences cut the rate, but not the load
CHOKED_RATIO = 0.85  # loaders that never rest
SPARE_CORES = 0.3  # beside them, a trainer with time to spare
FED_QUEUE_RATIO = 0.5

# The step rate, against the usual.
SLOWED_RATIO = 0.6  # ordinary jitter stays above it
SAGGING_RATIO = 0.9  # each interval, for a job that swaps
SWAPPING_RATIO = 0.8  # their mean
BUSY_SLOW_FACTOR = 5 / 6  # of slow_ratio, beside a busy GPU; a fivefold slowdown must count despite its jitter
SLOW_INTERVALS = 3  # a checkpoint followed by an evaluation makes two

# What the baseline learns.
SETTLED_RATES = 12  # the first rates are rough
TEACHING_RATIO = 0.8  # after them, a slower interval teaches nothing
FLOOR_RATIO = 0.9  # of its best, so that it cannot follow a leak down
ADOPT_FACTOR = 8  # a slower pace that holds for this many times slow_seconds was planned
STEADY_RATIO = 0.95

# Timeouts, as multiples of stall_seconds or slow_seconds.
SPIN_FACTOR = 2
STUCK_FACTOR = 2.25  # a rank that polls once a minute has woken by then
LOOP_FACTOR = 8  # also for an exit, which may upload or clean up
UNKNOWN_FACTOR = 10  # a sleep may be the job's habit
UNLOGGED_FACTOR = 1.5  # a slowdown that the log has not shown yet
OTHER_HOSTS_RATIO = 0.5  # of wait_seconds, at which PyTorch gives up a collective

# When a log is overdue.
OVERDUE_GAPS = 3
CEILING_GAPS = 5
BUFFERED_GAPS = 12  # a writer holds back ten events
BUFFERED_SECONDS = 130  # or two minutes of them

# A pause is a habit once it has come twice, and until it has failed to come this many times.
HABIT_FACTOR = 1.5
HABIT_MISSES = 3
MAX_HABIT_SECONDS = 3600

# Each fault costs a disk access, so tens a second are enough on a slow disk.
SWAP_FAULTS_PER_SECOND = 20
SWAP_IN_BYTES_PER_SECOND = 64 << 10
BYTES_PER_FAULT = 1024
SWAPPED_BYTES = 8 << 20
# A few samples are a rough measure. With the cgroup's exact one, they need only show that the wait is this job's.
STORAGE_RATIO = 0.5
OWN_STORAGE_RATIO = 0.2
STUCK_RATIO = 0.9
# Short bursts throttle a healthy job too, so most periods must be hit.
THROTTLED_RATIO = 0.5
QUEUED_CORES = 0.3
NEIGHBOUR_CORES = 0.5
# Heavier work under the same power cap lowers the clock a little.
HOT_CLOCK_RATIO = 0.8
CAPPED_CLOCK_RATIO = 0.65
# Jobs take turns on a GPU, so it has no time to spare.
FOREIGN_GPU_RATIO = 0.2
FULL_GPU_RATIO = 0.8
FULL_SHM_RATIO = 0.05
