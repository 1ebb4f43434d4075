"""The read-only HTTP server. It bounds its connections, and drops a client that dawdles."""

import errno
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from tfwatchd.daemon.errors import Failed
from tfwatchd.daemon.values import Address

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
CLIENT_TIMEOUT_SECONDS = 10


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    encoding: str = ""


class Request(NamedTuple):
    headers: Message
    query: Mapping[str, str]


Route = Callable[[Request], Reply]


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = CLIENT_TIMEOUT_SECONDS
    error_message_format = "%(code)d %(explain)s\n"
    error_content_type = "text/plain; charset=utf-8"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        route, request = self.server.routes.get(path), Request(self.headers, dict(parse_qsl(query)))
        self._send(route(request) if route else Reply(b"not found\n", status=HTTPStatus.NOT_FOUND))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._send(Reply(b"this server is read-only\n", status=HTTPStatus.METHOD_NOT_ALLOWED))

    do_PUT = do_PATCH = do_DELETE = do_POST

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        self.send_header("Allow", "GET, HEAD")
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        if reply.encoding:
            self.send_header("Content-Encoding", reply.encoding)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    def version_string(self) -> str:
        return "tfwatchd"

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: Address) -> None:
        self.routes: Mapping[str, Route] = {}
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            reason = f"{error.strerror}; pass another address to --listen"
            if error.errno == errno.EADDRINUSE:
                reason = "the port is in use; stop the other program, or pass --listen"
            raise Failed(f"cannot listen on {address}: {reason}") from None
        self.address = address._replace(port=self.socket.getsockname()[1])

    def serve(self, routes: Mapping[str, Route]) -> None:
        self.routes = routes
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no news
            log.exception("a request failed")
