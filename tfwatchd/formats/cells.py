"""Splits a line of CSV or of JSON into named cells."""

import csv
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from tfwatchd.formats.rows import Columns, columns_of, number

_WRAPPERS = ("data", "metrics", "logs")
_SETTINGS = ("config", "args", "hparams", "params")
_MAX_DEPTH = 3
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
# Thousands, as a spreadsheet shows them.
_GROUPED = re.compile(r"[1-9]\d{0,2}([,\s]\d{3})+")
_POINTED = re.compile(r"[1-9]\d{0,2}([.\s]\d{3})+")
_AFTER_EPOCH = re.compile(r'^epoch([^\w"])')
_decode = json.JSONDecoder(strict=False).decode


class Row(NamedTuple):
    columns: Columns
    cells: list[object]


def json_row(line: str) -> Row | None:
    try:
        found = _decode(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict):
        return None
    flat = dict(_flatten(found, "", _MAX_DEPTH))
    return Row(columns_of(tuple(flat)), list(flat.values()))


def _flatten(found: dict[str, object], prefix: str, depth: int) -> Iterator[tuple[str, object]]:
    for key, value in found.items():
        name = key.strip()
        if not isinstance(value, dict):
            yield prefix + name, value
        elif depth and name.lower() not in _SETTINGS:
            yield from _flatten(value, prefix if name.lower() in _WRAPPERS else f"{prefix}{name[:256]}/", depth - 1)


class Header(NamedTuple):
    columns: Columns
    separator: str

    def row(self, line: str) -> Row | None:
        cells = _split(line, self.separator)
        count = self.columns.count
        if any(cells[count:]):
            return None
        cells += [""] * (count - len(cells))
        has_commas = self.separator != "," and "," in line
        # Beside a loss of 0,25, step 1.000 is a thousand.
        thousands = _POINTED if has_commas and any(map(_DECIMAL_COMMA.fullmatch, cells)) else _GROUPED
        for _, at in self.columns.steps:
            if thousands.fullmatch(cells[at]):
                cells[at] = re.sub(r"\D", "", cells[at])
        if has_commas:
            cells = [cell.replace(",", ".") for cell in cells]
        return Row(self.columns, [*cells])


def header(line: str, separators: str = "") -> Header | None:
    """A header is known by its step column. Keras begins with "epoch", and takes any separator."""
    after_epoch = "".join(_AFTER_EPOCH.findall(line))
    for separator in separators or f",;\t|{after_epoch} ":
        if separator in line:
            columns = Columns(names := _split(line, separator))
            is_sentence = separator == " " and any(number(name) is not None for name in names)  # as "step 1 loss 0.5"
            if columns.steps and columns.count > 1 and not is_sentence:
                return Header(columns, separator)
    return None


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []
