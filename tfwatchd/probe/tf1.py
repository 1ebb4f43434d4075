"""`SessionHook`: times a TF1 session's runs, and watches its queues."""

from __future__ import annotations

import importlib
import operator
import os
import threading
import weakref
from typing import Any, Callable, Iterable, Iterator, NamedTuple, cast

from . import events
from .guard import checked_number, guarded, logger
from .log import READ_SECONDS, Log, open_log, phases, training_seconds, workers
from .mixins import new_mixed

_POLL_SECONDS = 1.0
_WARM_UP_SECONDS = 10.0
_WARM_UP_STEPS = 20
_QUEUES = ("FIFOQueue", "RandomShuffleQueue", "PaddingFIFOQueue", "PriorityQueue")
_INPUTS = ("QueueDequeue", "IteratorGetNext", "MultiDeviceIteratorGetNext", "ReaderRead")
_QUIET_RUNS = 100  # fast steps on end that did not wait


def _upstream(ops: Iterable[Any], fed: Any = ()) -> set[Any]:
    """These ops, and all that run when they do."""
    found = set()
    waiting = list(ops)
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [tensor.op for tensor in op.inputs if tensor.name not in fed]
            waiting += op.control_inputs
    return found


def _queues_of(op: Any) -> set[Any]:
    handle = op.inputs[1 if op.type.startswith("ReaderRead") else 0]
    return {source for source in _upstream([handle.op]) if source.type.startswith(_QUEUES)}


def _queues_read_by(ops: Iterable[Any]) -> set[Any]:
    return {queue_op for op in ops if op.type.startswith(("QueueDequeue", "ReaderRead")) for queue_op in _queues_of(op)}


def _floor(queue_op: Any) -> int:
    return int(queue_op.get_attr("min_after_dequeue")) if queue_op.type.startswith("RandomShuffle") else 0


class _Plan(NamedTuple):
    """What one combination of fetches and feeds does."""

    request: Any
    queues: set[Any]
    steps: int
    arguments: Any  # kept alive, since their ids are the key


class _Graph:
    """The ops that we add to a graph. None of them runs unless we fetch it."""

    def __init__(self, tf: Any, graph: Any) -> None:
        self.tf = tf
        self.graph = graph
        self.ops = graph.get_operations()
        self.global_step = tf.train.get_global_step(graph)
        counter = None if self.global_step is None else self.global_step.op
        self.increments = {op for op in self.ops if op.type.startswith("AssignAdd") and op.inputs[0].op is counter}
        self.queue_states: dict[Any, Any] = {}
        self.waits: dict[Any, Any] = {}
        self._plans: dict[Any, _Plan] = {}
        self._add_ops()

    @guarded
    def _add_ops(self) -> None:
        tf = self.tf
        graph = self.graph
        with graph.as_default(), graph.name_scope("tfwatchd/"), graph.control_dependencies(None), graph.device(None):
            with graph.device("/cpu:0"):
                started = tf.timestamp()
            # Ops inside a cond or a loop are not fetchable.
            for op in filter(graph.is_fetchable, self.ops):
                if op.type.startswith(_QUEUES):
                    version = "V2" if op.type.endswith("V2") else ""
                    with graph.device(op.device):
                        self.queue_states[op] = [
                            getattr(tf.raw_ops, name + version)(handle=op.outputs[0])
                            for name in ("QueueSize", "QueueIsClosed")
                        ]
                elif op.type.startswith(_INPUTS):
                    with graph.device("/cpu:0"), graph.control_dependencies([op]):
                        self.waits[op] = tf.timestamp() - started

    def plan(self, fetches: Any, feeds: Any) -> _Plan:
        fetches = self.tf.nest.flatten(fetches)
        feeds = self.tf.nest.flatten(list(feeds)) if feeds else []
        key = (len(feeds), *[element if isinstance(element, str) else id(element) for element in fetches + feeds])
        if key not in self._plans:
            if len(self._plans) > 100:
                self._plans.clear()
            fed = {feed.name for feed in self._elements(feeds)}
            computed = [getattr(fetch, "op", fetch) for fetch in self._elements(fetches) if fetch.name not in fed]
            ops = _upstream(computed, fed)
            # Only the inputs that this run reads anyway: timing another would take a batch from it.
            waits = [self.waits.get(op) for op in ops if op.type.startswith(_INPUTS)]
            request = None
            if waits and all(wait is not None for wait in waits):
                request = self.tf.train.SessionRunArgs(waits if len(waits) > 1 else waits[0])
            steps = int(not self.increments or not self.increments.isdisjoint(ops))
            self._plans[key] = _Plan(request, _queues_read_by(ops), steps, (fetches, feeds))
        return self._plans[key]

    def _elements(self, things: list[Any]) -> Iterator[Any]:
        for thing in things:
            if hasattr(thing, "dense_shape"):  # sparse
                yield from (part for part in (thing.indices, thing.values, thing.dense_shape) if part is not None)
            else:
                yield self.graph.as_graph_element(thing)

    def root_of(self, queues: set[Any], empty: set[Any]) -> Any:
        """The empty queue furthest upstream of these, if one of them is empty."""
        enqueues = [op for op in self.ops if op.type.startswith("QueueEnqueue")]
        root = None
        empty = set(empty)
        while queues & empty:
            root = min(queues & empty, key=operator.attrgetter("name"))
            empty.remove(root)
            queues = _queues_read_by(_upstream(op for op in enqueues if root in _queues_of(op)))
        return root

    def runner_trouble(self, queue_op: Any, session: Any) -> str | None:
        runners = [runner for runner in self.graph.get_collection("queue_runners") if runner.name == queue_op.name]
        # A runner's own count includes threads that were made and never started.
        for thread in threading.enumerate():
            target = getattr(thread, "_target", None)
            if getattr(target, "__self__", None) in runners and getattr(target, "__name__", "") != "_close_on_stop":
                return None
        if any(runner._runs_per_session.get(session) == 0 for runner in runners):
            return "its queue runner's threads have all ended"
        return "its queue runner was never started: call tf.train.start_queue_runners" if runners else None


class _Run(NamedTuple):
    began_at: float
    plan: _Plan


class _Monitor:
    """Looks at one session's queues. Apart from the writer, since a session can hang as well as a disk."""

    def __init__(self, graph: _Graph, session: Any, log: Log, hang_seconds: float) -> None:
        self.graph = graph
        self.log = log
        self._hang_seconds = hang_seconds
        self.run: _Run | None = None  # under way
        self._session = weakref.ref(session)
        self._fills: dict[str, float] = {}
        self._hang: tuple[_Run, str, str | None] | None = None
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._watch, name="tfwatchd-queues", daemon=True)
        log.join(self, times_fetches=False)
        self.thread.start()
        workers.add(self)

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        # A hook is not told when its session ends with an error.
        while not self._stopped.is_set() and not getattr(self._session(), "_closed", True):
            self._look()
            self._stopped.wait(_POLL_SECONDS)
        self.log.leave(self)

    @guarded
    def _look(self) -> None:
        session = self._session()
        run = self.run
        graph = self.graph
        if session is None or not graph.queue_states:
            return
        # Pool -1 is this thread: the session's own may all be blocked.
        options = graph.tf.RunOptions(timeout_in_ms=5000, inter_op_thread_pool=-1)
        try:
            states = dict(zip(graph.queue_states, session.run(list(graph.queue_states.values()), options=options)))
        except Exception:
            self._fills = {}
            if session._closed:
                return
            raise
        self._fills = {
            f"queue/{op.name}/queue_fill": min(1.0, max(0, size - _floor(op)) / (op.get_attr("capacity") - _floor(op)))
            for op, (size, _) in states.items()
            if op.get_attr("capacity") > _floor(op)
        }
        if run is None or run is not self.run or training_seconds() - run.began_at < self._hang_seconds:
            return
        # A closed queue blocks nobody: it raises.
        empty = {op for op, (size, closed) in states.items() if size <= _floor(op) and not closed}
        root = graph.root_of(run.plan.queues, empty)
        if root is not None:
            trouble = graph.runner_trouble(root, session)
            is_news = self._hang is None or self._hang[0] is not run
            self._hang = (run, root.name, trouble)
            if is_news:
                seconds = training_seconds() - run.began_at
                why = f"; {trouble}" if trouble else ""
                logger.warning("tfwatchd: a step has waited %.0f s on the empty queue %r%s", seconds, root.name, why)

    def readings(self) -> dict[str, float]:
        values = dict(self._fills)
        hang = self._hang
        if hang is not None and hang[0] is self.run:
            run, name, trouble = hang
            values[f"empty_queue/{name}"] = training_seconds() - run.began_at
            if trouble:
                values[f"stopped_runner/{name}"] = 1.0
        return values


class SessionHook:
    """A TF1 SessionRunHook: logs the graph, step rate, input wait, queues and traces, and says what a hang waits on."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return new_mixed(cls, importlib.import_module("tensorflow").compat.v1.train.SessionRunHook)

    def __init__(self, logdir: str | os.PathLike[str], trace_seconds: float = 600, hang_seconds: float = 20) -> None:
        self._tf = importlib.import_module("tensorflow").compat.v1
        self._logdir = logdir
        self._trace_seconds = checked_number("trace_seconds", trace_seconds, 600)
        self._hang_seconds = checked_number("hang_seconds", hang_seconds, 20)
        self._graph: _Graph | None = None
        self._monitor: _Monitor | None = None
        self._graph_is_logged = False

    def watch(self, session: Any) -> Callable[..., Any]:
        """For a plain tf.Session whose variables are initialised: a function to call in place of `session.run`."""
        return self._hooked_run(session) or cast("Callable[..., Any]", session.run)

    @guarded
    def _hooked_run(self, session: Any) -> Any:
        with session.graph.as_default():
            self.begin()
        self.after_create_session(session, None)
        sessions = importlib.import_module("tensorflow.python.training.monitored_session")
        return sessions._HookedSession(session, [self]).run

    @guarded
    def begin(self) -> None:
        graph = self._tf.get_default_graph()
        if self._graph is None or self._graph.graph is not graph:
            self._graph = None  # rather none than another graph's, should the next line fail
            self._graph = _Graph(self._tf, graph)

    @guarded
    def after_create_session(self, session: Any, coord: Any) -> None:
        self.end(session)
        log = open_log(self._logdir)
        graph = self._graph
        if log is None or graph is None:
            return
        self._ended_at: float | None = None
        self._read_at = training_seconds()
        self._trace_at = self._read_at + _WARM_UP_SECONDS
        self._runs = 0
        self._tracing = False
        self._quiet_runs = 0
        self._last_options: tuple[Any, int] = (None, 0)
        step = self._global_step(graph, session)
        if step is not None and graph.increments:
            log.totals = log.totals._replace(step=step)  # a restored checkpoint can take it back
        self._monitor = _Monitor(graph, session, log, self._hang_seconds)
        if not self._graph_is_logged:
            self._graph_is_logged = True
            definition = graph.graph.as_graph_def(add_shapes=True).SerializeToString()
            log.post(log.write_large, log.totals.step, events.field(4, definition))

    @guarded
    def _global_step(self, graph: _Graph, session: Any) -> int | None:
        return None if graph.global_step is None else int(session.run(graph.global_step))

    @guarded
    def before_run(self, run_context: Any) -> Any:
        monitor = self._monitor
        if monitor is None:
            return None
        if monitor.run is not None:  # the last one raised
            monitor.run = self._ended_at = None
        if phases:
            return None
        plan = monitor.graph.plan(run_context.original_args.fetches, run_context.original_args.feed_dict)
        now = training_seconds()
        monitor.run = _Run(now, plan)
        self._tracing = bool(
            now >= self._trace_at and self._runs >= _WARM_UP_STEPS and self._trace_seconds and plan.steps
        )
        if not self._tracing:
            # Even one more fetch is too much for a fast step. While none waits, we time a tenth, in no fixed rhythm.
            return None if self._quiet_runs > _QUIET_RUNS and self._runs * 0.618034 % 1 > 0.1 else plan.request
        self._trace_at = now + self._trace_seconds
        options = self._tf.RunOptions(trace_level=self._tf.RunOptions.FULL_TRACE)
        return self._tf.train.SessionRunArgs(plan.request and plan.request.fetches, options=options)

    @guarded
    def after_run(self, run_context: Any, run_values: Any) -> None:
        monitor = self._monitor
        now = training_seconds()
        if monitor is None or monitor.run is None:
            return
        began_at, plan = monitor.run
        monitor.run = None
        seconds = now - (began_at if self._ended_at is None else self._ended_at)
        self._ended_at = now
        self._runs += 1
        log = monitor.log
        steps = plan.steps
        waits = run_values.results
        if now - self._read_at >= 4 * READ_SECONDS:
            # Other workers and loops in the graph also move it. Fetched with the step, it would race its increment.
            self._read_at = now
            steps = max(steps, (self._global_step(monitor.graph, run_context.session) or 0) - log.totals.step)
        if waits is None:
            log.count(steps, seconds)
        else:
            wait_seconds = float(max(waits) if isinstance(waits, list) else waits)
            log.count(steps, seconds, wait_seconds, seconds)
            self._quiet_runs = self._quiet_runs + 1 if wait_seconds < 0.002 and seconds < 0.05 else 0
        options = run_values.options
        if not self._tracing:
            self._last_options = (options, options.trace_level)
            return
        # TensorFlow merges our options into the caller's own, which would then trace every step.
        if options is self._last_options[0]:
            options.trace_level = self._last_options[1]
        step = log.totals.step
        trace = events.field(1, f"step_{step}".encode()) + events.field(2, run_values.run_metadata.SerializeToString())
        log.post(log.write_large, step, events.field(8, trace))

    @guarded
    def end(self, session: Any) -> None:
        monitor = self._monitor
        self._monitor = None
        if monitor is not None:
            monitor.run = None
            monitor.stop()
