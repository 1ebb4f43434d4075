"""The read-only HTTP server. It bounds its connections, the size of a request, and the time that a client may take."""

import contextlib
import errno
import io
import logging
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from tfwatchd import bugs
from tfwatchd.core.errors import Failed
from tfwatchd.daemon import peers
from tfwatchd.daemon.access import Access, is_direct
from tfwatchd.daemon.rate_limit import RateLimit
from tfwatchd.daemon.replies import Refused, Reply, Request, Route
from tfwatchd.daemon.values import Address
from tfwatchd.views.pages import POLICY

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
# A browser sends every cookie that other servers on localhost have set.
MAX_REQUEST_BYTES = 32 << 10
CLIENT_SECONDS = 10.0
_HEADERS = {
    "Allow": "GET, HEAD",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _read_head(connection: socket.socket) -> bytes:
    """One deadline for all of it, since a client can send a byte just before each timeout."""
    head = b""
    deadline = time.monotonic() + CLIENT_SECONDS
    while b"\n\n" not in head.replace(b"\r", b"") and len(head) <= MAX_REQUEST_BYTES:
        connection.settimeout(max(0.001, deadline - time.monotonic()))
        if not (data := connection.recv(4096)) or time.monotonic() > deadline:
            raise TimeoutError
        head += data
    connection.settimeout(CLIENT_SECONDS)
    return head


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    error_message_format = "%(code)d %(explain)s\n"
    error_content_type = "text/plain; charset=utf-8"

    def handle(self) -> None:
        head = _read_head(self.connection)
        if len(head) > MAX_REQUEST_BYTES:
            self.server.refused += 1
            self.connection.sendall(b"HTTP/1.0 431 Request Header Fields Too Large\r\n\r\n")
            return
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        self.handle_one_request()

    def do_GET(self) -> None:
        try:
            self._send(self._answer())
        except Refused as refused:
            self._send(refused.reply)

    do_HEAD = do_GET

    def _answer(self) -> Reply:
        path, _, query = self.path.partition("?")
        self.server.access.check(path, self.headers)
        if path not in self.server.routes:
            raise Refused("not found", HTTPStatus.NOT_FOUND)
        client = self.client_address[0], path
        if self.server.rate_limit.is_spent(client):
            self.server.refused += 1
            raise Refused("too many requests", HTTPStatus.TOO_MANY_REQUESTS)
        began = time.thread_time()
        try:
            uid = peers.uid_of(self.connection) if is_direct(self.headers) else None
            return self.server.routes[path](Request(self.headers, dict(parse_qsl(query)), uid))
        finally:
            self.server.rate_limit.charge(client, time.thread_time() - began)

    def do_POST(self) -> None:
        self._send(Reply(b"this server is read-only\n", status=HTTPStatus.METHOD_NOT_ALLOWED))

    do_PUT = do_POST
    do_PATCH = do_POST
    do_DELETE = do_POST

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        for header in _HEADERS.items():
            self.send_header(*header)
        if reply.encoding:
            self.send_header("Content-Encoding", reply.encoding)
        if reply.status is HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", self.server.access.challenge)
        if reply.status is HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", "1")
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
    request_queue_size = 4 * MAX_CONNECTIONS

    def __init__(self, address: Address, access: Access) -> None:
        self.access = access
        self.rate_limit = RateLimit()
        self.refused = 0
        self.routes: Mapping[str, Route] = {}
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._open: dict[socket.socket, None] = {}  # oldest first
        self._lock = threading.Lock()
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
        """When all slots are taken the oldest client goes, so that idle ones cannot shut a scrape out."""
        if not self._slots.acquire(blocking=False):
            with self._lock, contextlib.suppress(OSError, StopIteration):
                oldest = next(iter(self._open))
                del self._open[oldest]
                self.refused += 1
                oldest.shutdown(socket.SHUT_RDWR)
            if not self._slots.acquire(timeout=1):
                return False
        with self._lock:
            self._open[request] = None
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            # The handshake is made here, on the client's own thread. It takes over the socket that it is given.
            with request.dup() as own:
                own.settimeout(CLIENT_SECONDS)
                context = self.access.context()
                with context.wrap_socket(own, server_side=True) if context else own as connection:
                    super().finish_request(connection, client_address)
        finally:
            with self._lock:
                self._open.pop(request, None)
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if (error := sys.exception()) and not isinstance(error, OSError):  # a client that hangs up is no news
            bugs.note("a request", error)
