"""What a cause says of a trouble."""

from dataclasses import dataclass

from tfwatchd.core.frame import Reason
from tfwatchd.core.reasons import MEANINGS


@dataclass(frozen=True, slots=True)
class Explanation:
    cause: str
    because: str  # ends the summary
    figures: str
    remedy: str
    reason: Reason | None = None  # if the job dies of it


def of_reason(cause: str, reason: Reason, figures: str, remedy: str = "") -> Explanation:
    """In the words that the lists and the last message also use."""
    meaning = MEANINGS[reason]
    return Explanation(cause, meaning.words, figures, remedy or meaning.advice or "", reason)
