"""A webhook receiver on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self, port=0):
        self.messages = []  # those that it accepted
        self.requests = []  # (monotonic seconds, method, headers) of all
        self.answers = []  # (status, headers) to give before it accepts again
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if len(body) < int(self.headers.get("Content-Length", 0)):
                    return  # its sender was killed
                receiver.requests.append((time.monotonic(), self.command, self.headers))
                status, headers = receiver.answers.pop(0) if receiver.answers else (200, {})
                if status == 200:
                    receiver.messages.append(json.loads(body))
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook/s3cret"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def alerts(self):
        return [alert for message in list(self.messages) for alert in message["alerts"]]

    @property
    def story(self):
        return [(each["status"], each["labels"]["alertname"], each["labels"].get("cause")) for each in self.alerts]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
