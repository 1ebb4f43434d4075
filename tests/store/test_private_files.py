import os

import pytest

from tfwatchd.store import database


@pytest.fixture
def open_folder(tmp_path):
    """One that existed before, and that others may enter."""
    tmp_path.chmod(0o755)
    before = os.umask(0o022)
    yield tmp_path
    os.umask(before)


def readable_by_others(folder):
    return [path.name for path in folder.iterdir() if path.stat().st_mode & 0o077]


def test_other_users_can_read_neither_a_new_database_nor_its_journal(open_folder):
    connection = database.open_to_write(str(open_folder))
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("INSERT INTO notes VALUES ('a', 'b', 'c')")
    assert sorted(os.listdir(open_folder)) == ["state.db", "state.db-journal"]
    assert readable_by_others(open_folder) == []
    connection.close()


def test_databases_that_others_could_read_are_closed_to_them(open_folder):
    (open_folder / "state.db").write_bytes(b"damaged" * 100)
    (open_folder / "state.db.damaged-1").write_bytes(b"damaged")
    database.open_to_write(str(open_folder)).close()
    assert len(os.listdir(open_folder)) == 3
    assert readable_by_others(open_folder) == []
