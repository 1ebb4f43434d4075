"""The course of a loss, and whether it has diverged. The daemon and `inspect` share this rule."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from tfwatchd.core.frame import Meaning, Point, Role

BLOCK_POINTS = 5
LEVEL_BLOCKS = 5
# A loss is away above both of these. A restart of the schedule gives back only a little of what was learned.
AWAY_FACTOR = 1.5
AWAY_MARGIN = 0.05  # near zero, any factor is noise
GIVEN_BACK_RATIO = 1 / 3
# One that has not fallen to this share of its first level may still be warming up.
LEARNED_RATIO = 0.8
# The spikes of a long run take longer to heal.
STAY_RATIO = 0.1
MIN_STAY_BLOCKS = 15
MAX_STAY_BLOCKS = 200
# Far worse than an untrained model's, it needs less patience.
FAR_FACTOR = 10
FAR_BLOCKS = 3
FAR_STEPS = 200
# What it must fall to, from the first half of its time away to the second. From afar, a slow drift never gets back.
HEALING_RATIO = 0.97
FAR_HEALING_RATIO = 0.5
_MAIN = re.compile(r"(?i)(?:(?:train(?:ing)?|total|batch|step|iter|epoch|lm|avg|mean|loss(?:es)?)[\W_]*)+")


@dataclass(frozen=True, slots=True)
class Curve:
    pending: tuple[Point, ...] = ()  # too few for a block
    last_step: int = 0
    blocks: int = 0
    medians: tuple[float, ...] = ()  # of the last few blocks
    first: float = math.inf
    best: float = math.inf  # its lowest level
    rise: tuple[float, ...] = ()  # the medians since it went away
    left: Point = Point(0, 0, 0)  # the first of their points  # noqa: RUF009
    has_diverged: bool = False

    @property
    def level(self) -> float:
        return median(self.medians)

    @property
    def far(self) -> float:
        return FAR_FACTOR * (self.first + AWAY_MARGIN)

    @property
    def limit(self) -> float:
        """Above this it is away."""
        if self.best < 0:
            return math.inf  # it has no zero, so no factor means anything
        if self.best > LEARNED_RATIO * self.first:
            return self.far
        return max(AWAY_FACTOR * self.best + AWAY_MARGIN, self.best + GIVEN_BACK_RATIO * (self.first - self.best))


def judged(meanings: Mapping[str, Meaning]) -> list[str]:
    """The tags of a run's main loss. Its parts may rise while it falls, and so may all losses of a GAN or of RL."""
    if any(meaning.moving_target for meaning in meanings.values()):
        return []
    losses = [tag for tag, meaning in meanings.items() if is_training_loss(meaning)]
    return list(filter(_MAIN.fullmatch, losses)) if losses[1:] else losses


def is_training_loss(meaning: Meaning) -> bool:
    return meaning.role is Role.LOSS and not meaning.evaluation


def extend(curve: Curve | None, points: Iterable[Point]) -> Curve:
    curve = curve or Curve()
    block = list(curve.pending)
    last_step = curve.last_step
    for point in points:
        if point.step < last_step:  # another run or stage, or one that resumes
            curve = Curve()
            block = []
        last_step = point.step
        if math.isfinite(point.value):
            block.append(point)
        if len(block) == BLOCK_POINTS:
            curve = _with_block(curve, block)
            block = []
    return replace(curve, pending=tuple(block), last_step=last_step)


def _with_block(curve: Curve, block: Sequence[Point]) -> Curve:
    values = [point.value for point in block]
    middle = median(values)
    medians = (*curve.medians, middle)[-LEVEL_BLOCKS:]
    level = median(medians)
    first = curve.first if curve.blocks else middle
    curve = replace(curve, blocks=curve.blocks + 1, medians=medians, first=first, best=min(curve.best, level))
    # A loss that swings widely, as with sorted data, still has points at its best level.
    is_back = middle <= curve.limit or min(values) <= curve.best
    if curve.has_diverged:  # an alert must not come and go with the noise
        is_back = level <= curve.limit
    if is_back:
        return replace(curve, rise=(), has_diverged=False)
    left = curve.left if curve.rise else block[0]
    curve = replace(curve, rise=(*curve.rise, middle)[-MAX_STAY_BLOCKS:], left=left)
    return replace(curve, has_diverged=curve.has_diverged or _stays(curve, block[-1].step - left.step))


def _stays(curve: Curve, steps: int) -> bool:
    blocks = min(max(MIN_STAY_BLOCKS, int(STAY_RATIO * curve.blocks)), MAX_STAY_BLOCKS)
    healing_ratio = HEALING_RATIO
    if min(curve.rise[-FAR_BLOCKS:]) > curve.far:
        blocks = FAR_BLOCKS if steps >= FAR_STEPS else MIN_STAY_BLOCKS
        healing_ratio = FAR_HEALING_RATIO
    if len(curve.rise) < blocks:
        return False
    half = len(curve.rise) // 2
    heals = median(curve.rise[-half:]) < healing_ratio * median(curve.rise[:half])
    last = list(curve.rise[-blocks:])
    # Many scripts print the sum of an epoch's losses so far, which climbs with every step, but slowly.
    is_a_sum = last == sorted(set(last)) and last[-1] < FAR_FACTOR * last[0]
    return not (heals or is_a_sum)
