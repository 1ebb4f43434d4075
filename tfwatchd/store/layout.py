"""What is stored of the engine's private classes, and under which names.

A field that is renamed keeps its stored name as `stored=attribute`. One that is not listed is a cache, and starts from
its default. Any other change takes a new format, and a function in upgrade.py.
"""

from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.engine import State
from tfwatchd.core.frame.stacks import Stacks
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.baseline import Baseline
from tfwatchd.core.history.exits import Exits
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.progress import Pace, Progress
from tfwatchd.core.history.runs import Ending, Run
from tfwatchd.core.history.tags import Track
from tfwatchd.core.history.trends import Forecast, Trend
from tfwatchd.core.judge.verdict import Verdict

LAYOUT: dict[type, str] = {
    State: """runs jobs verdicts gpus sources_worked incidents deaths lost_gpu_seconds
        awaited=unseen_since_restart awaited_until_monotonic_seconds=unseen_until_monotonic_seconds""",
    Run: """path found_monotonic_seconds progress baseline readable remote deleted signals slowest_op framework
        disk saves step_at_save steps_per_save advanced_monotonic_seconds arrived_monotonic_seconds
        arrival_gaps_seconds longest_wait_seconds seen_advancing ending resumed has_events""",
    Progress: "tracks pace advanced_wall_time graph arrivals",
    Pace: "tag file last open segments longest_gap_seconds axis gains",
    Track: """meaning file first_wall_time recent advanced_wall_time gap_seconds was_finite not_finite_since
        not_finite_points best source axis""",
    Baseline: "rates steps_per_second best_steps_per_second levels level",
    Ending: "wall_time finished died",
    Job: """reading host run samples rank_samples gpu_looks watched_seconds closed_seconds gpu_level
        tick_seconds is_stopped unsaved_seconds saved_wall_time exits trends idle_seconds_by_gpu peer
        peer_monotonic_seconds monotonic_seconds_by_wait has_stepped outlived_log stacks""",
    Activity: """seconds wall_time cpu_cores main_cpu_cores child_cpu_cores run_queue_cores neighbour_cpu_ratio
        throttled_ratio major_faults_per_second swap_in_bytes_per_second read_bytes_per_second
        written_bytes_per_second disk_read_bytes_per_second host_written_back_bytes_per_second storage_wait_ratio
        io_pressure_ratio main_timer_ratio main_lock_ratio file_refault_bytes_per_second
        memory_change_bytes_per_second loader_demand_ratio thread_cpu_cores gpu_utilization_ratio
        gpu_memory_utilization_ratio gpu_power_watts gpu_clock_hertz gpu_held_down_ratio gpu_foreign_ratio
        gpu_cores_ratio gpu_work_ratio transfer_ratio trickled_bytes_per_second""",
    Exits: "oom_monotonic_seconds worker worker_monotonic_seconds gpu_error gpu_error_monotonic_seconds",
    Trend: "peaks peak seconds forecast",
    Forecast: "seconds_left per_second seen_seconds used capacity started_from age_buckets",
    Stacks: "dump profile dump_asked profile_asked was_slow problem",
    Verdict: """phase seconds watched_seconds silent_seconds unwell_monotonic_seconds alert
        changed_monotonic_seconds load_fell pauses is_no_habit=pause_is_explained teaches=updates_baseline
        may_adopt=accepts_slower_rate allowance=timeout rule step pause_in_step_seconds step_pause_seconds""",
    Death: "finding run wall_time step failures family=command unseen_steps alive_wall_time wrapper_key",
    GpuHealth: "run ecc_errors_total finding held_until_monotonic_seconds index jobs",
}
