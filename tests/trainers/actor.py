"""Makes rollouts for a learner outside its process tree: for each byte that comes, it works while the plan says so."""

import socket

import harness

server = socket.create_server(("127.0.0.1", harness.plan()["actor_port"]))
print("listening", flush=True)
with server, server.accept()[0] as learner:
    while learner.recv(1):
        harness.while_plan("rollout", "long", lambda: (harness.burn(0.05), harness.wait(0.05)))
        learner.send(b"x")
