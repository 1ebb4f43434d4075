"""What --host takes: names and addresses, with ports and with the ranges of Slurm's host lists."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product

from tfwatchd.daemon import values
from tfwatchd.daemon.values import Address

MAX_HOSTS = 256
_COMMA = re.compile(r",(?![\d,-]*\])")
_RANGE = r"[0-9]{1,9}(?:-[0-9]{1,9})?"
_RANGES = re.compile(rf"\[({_RANGE}(?:,{_RANGE})*)\]")
_BARE_IPV6 = re.compile(r"^([0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]+)$")
_HOST = re.compile(r"(\[[0-9a-fA-F]*:[0-9a-fA-F:.]+\]|\w[\w-]{0,62}(?:\.[\w-]{1,63})*\.?)(:[0-9]{1,5})?", re.ASCII)


def addresses(lists: Iterable[str], default_port: int) -> dict[str, Address]:
    """By their names, in the order given. One that is given twice is asked once. Raises ValueError."""
    names = list(islice(chain.from_iterable(map(_names, _COMMA.split(",".join(lists)))), MAX_HOSTS + 1))
    if len(names) > MAX_HOSTS:
        raise ValueError(f"these are more than {MAX_HOSTS} hosts; watch so many with Prometheus")
    by_address = {_address(name, default_port): name for name in names}
    return dict(zip(by_address.values(), by_address, strict=True))


def _names(pattern: str) -> Iterator[str]:
    pieces = _RANGES.split(pattern.strip().replace("%", "%%"))
    form = "%s".join(pieces[::2])
    return (form % numbers for numbers in product(*map(_numbers, pieces[1::2])))


def _numbers(ranges: str) -> list[str]:
    """At most one more than the limit. As in Slurm, the first number of a range gives the padding."""
    found: list[str] = []
    for ends in re.findall(_RANGE, ranges):
        first, last = ends.split("-")[0], ends.split("-")[-1]
        if int(first) > int(last):
            raise ValueError(f"the range {ends} runs backwards")
        numbers = range(int(first), int(last) + 1)[: MAX_HOSTS + 1 - len(found)]
        found += map(f"{{:0{len(first)}}}".format, numbers)
    return found


def _address(name: str, default_port: int) -> Address:
    match = _HOST.fullmatch(_BARE_IPV6.sub(r"[\1]", name))
    if not match:
        raise ValueError(f"expected HOST, HOST:PORT or a list such as 'gpu-[01-16]', not {name!r}")
    return values.address("".join(match.groups(default=f":{default_port}")))
