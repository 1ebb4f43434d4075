"""Grafana's dashboards: one for the fleet, and one for a run."""

from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as shared
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.rules import LIVE

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
# A job that only prints has no run, and goes by its pid.
_CHOSEN = ('instance="$instance", run="$run"', 'instance="$instance", run="", pid="$run"')
_TROUBLED = 'state=~"stalled|starved|slow"'
_LOST = "user_cause:tfwatchd_gpu_lost_seconds:increase1m"
_LIVE = f"and on (instance, run, pid) tfwatchd_run_state{{{LIVE}}} == 1"
_RUN_LINK = "/d/tfwatchd-run?var-instance=${__data.fields.instance:percentencode}"
_RUN_LINK += "&var-run=${__data.fields.run:percentencode}&${datasource:queryparam}&${__url_time_range}"


def _chosen(metric: str, around: str = "%s", matcher: str = "") -> str:
    """The series of the job that the dashboard shows."""
    return "(" + " or ".join(around % f"tfwatchd_{metric}{{{labels}{matcher}}}" for labels in _CHOSEN) + ")"


def _named(expression: str) -> str:
    """Gives each series with no run its pid as that."""
    joined = f'label_join({expression}, "both", " ", "run", "pid")'
    return f'label_replace({joined}, "run", "$1", "both", " ([0-9]+)")'


def _board(name: str, purpose: str, since: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("tfwatchd").type(model.DashboardLinkType.DASHBOARDS).tags(["tfwatchd"])
    return (
        dashboard.Dashboard(f"tfwatchd / {name.title()}")
        .uid(f"tfwatchd-{name}")
        .description(purpose)
        .tags(["tfwatchd"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    )


def _figure(title: str, expression: str, alarm: str = "", decimals: int = 0) -> stat.Panel:
    steps = [model.Threshold(color="green" if alarm else "text"), *([model.Threshold(1, alarm)] if alarm else [])]
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .graph_mode(shared.BigValueGraphMode.NONE)
        .decimals(decimals)
        .height(4)
        .span(4)
    )


def _table(title: str, expression: str, value: str = "", empty: str = "None") -> table.Panel:
    """`value` heads the column of values, which is left out without one."""
    columns = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value or "Value"}}
    return (
        table.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .no_value(empty)
        .height(8)
        .span(12)
    )


def _progress() -> table.Panel:
    columns = {
        "Step": ("locale", "tfwatchd_run_step"),
        "Of": ("locale", "tfwatchd_run_total_steps"),
        "Done": ("percentunit", "tfwatchd_run_step / tfwatchd_run_total_steps"),
        "Time left": ("dtdurations", "clamp_min(tfwatchd_run_expected_end_timestamp_seconds - time(), 0)"),
    }
    panel = table.Panel().title("How far each job is").datasource(SOURCE).no_value("-").height(8).span(24)
    names = {}
    for ref_id, (name, (unit, expression)) in zip("ABCD", columns.items(), strict=True):
        live = f"max by (instance, run) ({_named(f'{expression} {_LIVE}')})"
        panel.with_target(prometheus.Dataquery().ref_id(ref_id).expr(live).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(name, [model.DynamicConfigValue(id_val="unit", value=unit)])
        names[f"Value #{ref_id}"] = name
    layout = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    return panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))


def _chart(title: str, unit: str, lines: dict[str, str], span: int = 12) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).height(6).span(span).fill_opacity(10)
    for index, (legend, expression) in enumerate(lines.items()):
        panel.with_target(prometheus.Dataquery().ref_id("ABCD"[index]).expr(expression).legend_format(legend).range())
    legend_options = common.VizLegendOptions().show_legend(True).placement(shared.LegendPlacement.BOTTOM)
    panel.legend(legend_options).axis_width(70).axis_soft_min(0)  # one width, so that the time axes line up
    return panel.axis_soft_max(1) if unit == "percentunit" else panel


def _link_to_runs(panel: table.Panel) -> table.Panel:
    link: Any = [{"title": "Open this run", "url": _RUN_LINK}]
    return panel.override_by_name("run", [model.DynamicConfigValue(id_val="links", value=link)])


def fleet() -> model.Dashboard:
    def lost(by: str) -> str:
        return f"sort_desc(sum by ({by}) (sum_over_time({_LOST}[$__range])) / 3600)"

    troubled_gpus = (
        'tfwatchd_job_gpu_info and on (instance, run) tfwatchd_alert_active{alert=~"Training.*|Input.*|GpuIdle"}'
    )
    firing = f"max by (alert, cause, user, instance, run) ({_named('tfwatchd_alert_active')})"
    waiting = f"time() - min by (group, instance, run) ({_named('tfwatchd_job_waiting_since_timestamp_seconds')})"
    unseen = "max by (instance, source) (tfwatchd_source_up) == 0"
    unseen += ' or max by (instance) (up{job="tfwatchd"}) == 0'
    panels = [
        _figure("Runs in trouble", f"sum(state:tfwatchd_runs:sum{{{_TROUBLED}}})", "red"),
        _figure("GPUs that they hold", f"count({troubled_gpus}) or vector(0)", "red"),
        _figure("GPU-hours lost", f"sum(sum_over_time({_LOST}[$__range])) / 3600 or vector(0)", "orange", decimals=1),
        _figure("Live runs", "sum(instance:tfwatchd_live_runs:sum)"),
        _figure("Hosts", 'sum(up{job="tfwatchd"})'),
        _figure("Hosts down", 'sum(1 - up{job="tfwatchd"})', "red"),
        _link_to_runs(_table("What is wrong now", firing, empty="Nothing")).span(24),
        _link_to_runs(_progress()),
        _table("GPU-hours lost, by user", lost("user"), "GPU-hours").decimals(1),
        _table("GPU-hours lost, by cause", lost("alert, cause"), "GPU-hours").decimals(1),
        _chart("GPUs being lost", "short", {"{{alert}} {{cause}}": f"sum by (alert, cause) ({_LOST}) / 60 > 0"}).height(
            8
        ),
        _chart("Runs by state", "short", {"{{state}}": "state:tfwatchd_runs:sum > 0"}).height(8),
        _link_to_runs(_table("Hosts that wait for other hosts", waiting, "For")).unit("s"),
        _table("What cannot be seen", unseen, empty="Nothing"),
    ]
    board = _board("fleet", "What is stuck, and what it costs.", "24h")
    for panel in panels:
        board.with_panel(panel)
    return board.build()


def run() -> model.Dashboard:
    def rate(name: str) -> str:
        return "sum" + _chosen(f"job_{name}_total", "rate(%s[$__rate_interval])")

    def choice(label: str, query: str) -> dashboard.QueryVariable:
        variable = dashboard.QueryVariable(label).datasource(SOURCE).query(query)
        return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)

    its_gpus = f"and on (instance, gpu) {_chosen('job_gpu_info')}"
    state = prometheus.Dataquery().ref_id("A").legend_format("{{state}}").range()
    state.expr(f"max by (state) {_chosen('run_state')} == 1")
    states = statetimeline.Panel().title("State").datasource(SOURCE).with_target(state).height(5).span(24)
    states.show_value(shared.VisibilityMode.NEVER).axis_width(70).legend(common.VizLegendOptions().show_legend(False))
    colours = {
        "stalled|died": "red",
        "starved|slow": "orange",
        "running|finished": "green",
        "waiting|starting|ended": "blue",
    }
    for names, colour in colours.items():
        fixed = model.DynamicConfigValue(id_val="color", value={"mode": "fixed", "fixedColor": colour})
        states.override_by_regexp(f"/^({names})$/", [fixed])
    steps = {"now": _chosen("run_steps_per_second"), "usual": _chosen("run_usual_steps_per_second")}
    feed = {
        "{{queue}}": _chosen("run_queue_fill_ratio"),
        "waiting": _chosen("run_input_wait_ratio"),
    }
    swap = {
        "its cgroup": rate("cgroup_swap_in_bytes"),
        "the host": 'rate(tfwatchd_host_swap_in_bytes_total{instance="$instance"}[$__rate_interval])',
    }
    memory = {
        "resident": _chosen("job_resident_bytes"),
        "in swap": _chosen("job_swap_bytes"),
        "limit": _chosen("job_cgroup_memory_limit_bytes"),
    }
    activity = {name: f"avg(tfwatchd_gpu_{name}_activity_ratio {its_gpus})" for name in ("sm", "tensor", "memory")}
    traffic = f"sum by (link, direction) (tfwatchd_gpu_traffic_bytes_per_second {its_gpus})"
    step = _chosen("run_step")
    total = _chosen("run_total_steps")
    end = _chosen("run_expected_end_timestamp_seconds")
    figures = [
        _figure("Step", step).unit("locale"),
        _figure("Done", f"{step} / {total}").unit("percentunit"),
        _figure("Time left", f"clamp_min({end} - time(), 0)", decimals=1).unit("s"),
        _figure("Expected end", f"1000 * {end}").unit("dateTimeAsLocalNoDateIfToday"),
    ]
    panels = [
        *(figure.no_value("not known").span(6) for figure in figures),
        states,
        _chart("Progress", "short", {"step": step, "total": total}, 24),
        _chart("Steps a second", "short", steps, 24),
        _chart("Queue fill, and the share of a step spent waiting for input", "percentunit", feed, 24),
        _chart("GPU utilization", "percentunit", {"GPU {{gpu}}": f"tfwatchd_gpu_utilization_ratio {its_gpus}"}, 24),
        _chart("Read back from swap", "binBps", swap, 24),
        _chart("GPU power", "watt", {"GPU {{gpu}}": f"tfwatchd_gpu_power_watts {its_gpus}"}),
        _chart("GPU activity, on Hopper and later", "percentunit", activity),
        _chart("GPU memory", "bytes", {"GPU {{gpu}}": f"tfwatchd_gpu_memory_used_bytes {its_gpus}"}),
        _chart("GPU traffic, on Hopper and later", "binBps", {"{{link}} {{direction}}": traffic}),
        _chart("CPU cores", "short", {"used": rate("cpu_seconds")}),
        _chart("Memory", "bytes", memory),
        _chart("Reads and writes", "binBps", {"read": rate("read_bytes"), "written": rate("written_bytes")}),
        _chart("Losses", "short", {"{{tag}}": _chosen("run_scalar", matcher=', tag=~"(?i).*loss.*"')}),
    ]
    board = _board("run", "One run's progress, input, GPUs and memory on one time axis.", "3h")
    board.with_variable(choice("instance", "label_values(tfwatchd_job_info, instance)").label("Host"))
    runs = _named('last_over_time(tfwatchd_run_state{instance="$instance"}[$__range])')
    board.with_variable(
        choice("run", f"query_result(count by (run) ({runs}))").regex('/run="(.*)"/').label("Run or pid")
    )
    incidents = dashboard.AnnotationQuery().name("Incidents").datasource(SOURCE).enable(True).icon_color("red")
    board.annotation(incidents.expr(_chosen("alert_active")))
    for panel in panels:
        board.with_panel(panel)
    return board.build()
