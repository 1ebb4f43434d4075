"""Finds the state directory for a command that reads it, and turns its failures into one line."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

from tfwatchd.core.errors import Failed
from tfwatchd.daemon import settings
from tfwatchd.store import database
from tfwatchd.store.codec import Unreadable

SERVICE_STATE_DIR = "/var/lib/tfwatchd"


def folder_of(loaded: settings.Settings) -> str:
    folder = loaded.state_dir
    is_unused = folder == settings.default_state_dir(os.environ) and not os.path.isdir(folder)
    return SERVICE_STATE_DIR if is_unused and os.path.isdir(SERVICE_STATE_DIR) else folder


def has_database(folder: str) -> bool:
    if not os.path.exists(folder):
        raise Failed(f"no daemon has kept state in {folder}; pass the --state-dir that it runs with")
    return database.NAME in os.listdir(folder)


@contextlib.contextmanager
def reading(folder: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Failed(str(error)) from None
    except sqlite3.Error as error:
        raise Failed(f"cannot read {os.path.join(folder, database.NAME)}: {error}") from None
