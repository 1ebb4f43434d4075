"""The daemon's own server, routes and store, fed with a story's frames instead of a host's."""

import threading
from dataclasses import replace

from tests.support.story import RUN, Story
from tfwatchd.core import engine
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.journal import Journal, Tick
from tfwatchd.daemon.routes import Routes
from tfwatchd.daemon.server import Server
from tfwatchd.daemon.settings import Settings


class Staged(Story):
    """`others` is a number of healthy jobs beside the story's."""

    def __init__(self, folder, others=0, **scene):
        super().__init__(**scene)
        self.settings = Settings(state_dir=str(folder / "state"))
        self.server = Server(self.settings.listen._replace(port=0), Access(self.settings))
        self.journal = Journal(self.settings, "")
        self.routes = Routes(self.settings, self.journal, self.server)
        self.server.routes, self.url = self.routes.table(), f"http://127.0.0.1:{self.server.address.port}/"
        self._others, self._healthy = others, Story(gpu=None)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def _step(self, frame):
        if self._others:
            healthy = self._healthy.trains(seconds=3).snapshot.frame
            runs, jobs = zip(*(_copy(healthy, number) for number in range(self._others)), strict=True)
            frame = replace(frame, runs=frame.runs + runs, jobs=frame.jobs + jobs)
        after, snapshot, transitions = engine.step(self.state, frame, self.thresholds)
        self.journal.add(Tick(self.state, after, snapshot, transitions, self.settings, {}))
        self.routes.history.add(snapshot)
        self.routes.snapshot = snapshot
        return after, snapshot, transitions

    def stored(self):
        done = threading.Event()
        self.journal._work.put(done.set)
        assert done.wait(120)
        self.journal.writer.settle()
        return self

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        self.journal.close()


def _copy(frame, number):
    (run,), (job,), path, pid = frame.runs, frame.jobs, f"{RUN}-{number:03}", 1000 + 10 * number
    files = (f"{path}/events.0",)
    series = tuple(replace(each, file=files[0]) for each in run.series)
    threads = tuple(each._replace(pid=pid) for each in job.threads)
    own = {"key": f"{pid}-0", "pid": pid, "pids": (pid,), "open_runs": (path,), "files": files, "threads": threads}
    return replace(run, path=path, files=files, series=series), replace(job, **own)
