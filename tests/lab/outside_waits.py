"""Scenarios in which a job waits for something outside it: a service, an environment or a person."""

import http.server
import socket
import threading
import time

from tests.lab.stage import scenario
from tests.support import layouts


class Service(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(float(self.path[1:]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def start_beside_a_service(stage, case):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stage.rig.isolate()
    plan = {"case": case, "service_port": server.server_port, "step_seconds": 0.1}
    return stage.start("calls_a_service", gpu=True, discover=True, alias="main.py", **plan)


@scenario("TrainingStalled", "exit_hang", within=255, cores=0.05)
def last_upload_never_ends(stage):
    job = start_beside_a_service(stage, "uploads_at_exit")
    time.sleep(stage.random.uniform(35, 50))
    stage.expects(needs_stacks=True)
    stage.fault(lambda: job.do(step="finish"))


@scenario("TrainingSlow", within=180, cores=0.45)
def plots_a_growing_history(stage):
    job = start_beside_a_service(stage, "plots_its_history")
    time.sleep(stage.random.uniform(60, 75))
    stage.expects(needs_stacks=True)
    stage.fault(lambda: job.do(grows=1))


@scenario(cores=0.05)
def waits_for_rewards_in_each_step(stage):
    start_beside_a_service(stage, "waits_for_rewards")
    time.sleep(420)


@scenario("TrainingStalled", "network_wait", cores=0.05)
def environment_stops_answering(stage):
    with socket.create_server(("127.0.0.1", 0)) as server:
        plan = {"actor_port": server.getsockname()[1], "tag": "rollout/ep_rew_mean", "log_every": 40}
        stage.start("bare_loop", alias="ppo.py", **plan)
        with server.accept()[0] as learner:
            until = time.time() + stage.random.uniform(60, 80)
            while time.time() < until:
                learner.send(learner.recv(1))
            stage.expects(needs_stacks=True)
            stage.fault(lambda: None)


@scenario("TrainingStalled", "deadlock", within=255, cores=0.05)
def opens_a_debugger_at_night(stage):
    prefix, _ = layouts.terminal(stage.rig)
    job = stage.start("bare_loop", gpu=True, prefix=prefix)
    stage.trains_well()
    stage.fault(lambda: job.do(step="breakpoint"))


@scenario("TrainingStalled", "deadlock", within=45, cores=0.1)
def notebook_cell_hangs(stage):
    stage.start("notebook")
    stage.trains_well()
    stage.plants(step="hang")
