"""What a cause says of a trouble."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Explanation:
    cause: str
    because: str  # ends the summary
    figures: str
    remedy: str
