"""A clone without Git LFS has a short text in place of each large file."""

from tfwatchd.formats.opening import open_plain

START = b"version https://git-lfs"
PROBLEM = "is only a Git LFS pointer; run git lfs pull to get the real file"


def is_pointer(path: str) -> bool:
    try:
        with open(open_plain(path), "rb", buffering=0) as file:
            return file.read(len(START)) == START
    except OSError:  # reading it will say why
        return False
