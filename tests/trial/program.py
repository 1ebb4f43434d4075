"""A training program that others wrote, and the fault that it is given."""

from dataclasses import dataclass

from tests.trial.faults import Fault


@dataclass(frozen=True)
class Program:
    name: str
    command: str  # {n} is its length
    length: int  # for about a minute on one core
    begins: str | None  # what it prints once it trains; None if it holds its output back
    fault: Fault
    is_served: bool = False  # it mostly waits for the data server, so it needs no core of its own
