"""What a route is given, and how it answers or refuses."""

from collections.abc import Callable, Mapping
from email.message import Message
from http import HTTPStatus
from typing import NamedTuple


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    encoding: str = ""


class Refused(Exception):
    def __init__(self, why: str, status: HTTPStatus = HTTPStatus.SERVICE_UNAVAILABLE) -> None:
        self.reply = Reply(f"{why}\n".encode(), status=status)


class Request(NamedTuple):
    headers: Message
    query: Mapping[str, str]
    uid: int | None = None  # of the local user who asks


Route = Callable[[Request], Reply]
