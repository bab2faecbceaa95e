"""Drawing a stage's attempts from its samples."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf
from statistics import median

from msgspec.structs import replace

from headway.core.events import Ended, Outcome
from headway.core.state import Artifact, Blob
from headway.engines.simulated import Behaviour
from headway.insight.samples import Sample, divided, size_classes, slow_threshold
from headway.insight.survival import kaplan_meier_weights

ARTIFACT = Artifact(Blob("0" * 64, 0))
_BLUR = (0.7, 0.85, 1.0, 1.2, 1.4)
_PLAIN_SUCCESS = Outcome(Ended.OK, artifact=ARTIFACT)


class Distribution:
    """Attempts on inputs of one size class.

    A cut-off sample is drawn as one that lasted longer, or as a hang if none did. With an `unseen`
    share, that many more attempts hang, and the few slow ones could as well have been quicker or slower.
    """

    def __init__(self, samples: Sequence[Sample], unseen: float = 0.0) -> None:
        self.samples = samples
        ordered = sorted(samples, key=lambda sample: (sample.seconds, sample.cut_off))
        weights, self.hang_share = kaplan_meier_weights([sample.cut_off for sample in ordered])
        seen = 1 - unseen
        self.hang_share = 1 - (1 - self.hang_share) * seen
        self.ended = [
            (sample, weight * seen) for sample, weight in zip(ordered, weights, strict=True) if weight
        ]
        """Ascending, each with its probability."""
        if unseen:
            self.ended = _blurred(self.ended, slow_threshold(samples))
        lags = [sample.stop_seconds for sample in samples if sample.stop_seconds is not None]
        self._stop_seconds = median(lags) if lags else 0.0
        self._cumulative = list(accumulate(weight for _, weight in self.ended))
        self._seconds = [sample.seconds for sample, _ in self.ended]
        self._behaviours = [self._behaviour(sample) for sample, _ in self.ended]
        hang = Behaviour(inf, _PLAIN_SUCCESS, self._stop_seconds)
        self._behaviours.append(hang if self.hang_share > 1e-9 else self._behaviours[-1])

    def draw(self, roll: float) -> Behaviour:
        return self._behaviours[bisect_right(self._cumulative, roll)]

    def replay(self, position: int, roll: float) -> Behaviour:
        sample = self.samples[position % len(self.samples)]
        if not sample.cut_off:
            return self._behaviour(sample)
        shorter = bisect_right(self._seconds, sample.seconds)
        passed = self._cumulative[shorter - 1] if shorter else 0.0
        return self.draw(passed + roll * (1 - passed))

    def _behaviour(self, sample: Sample) -> Behaviour:
        if sample.failure is not None:
            outcome = Outcome(Ended.FAILED, sample.failure, calls=sample.calls)
        else:
            outcome = (
                Outcome(Ended.OK, None, ARTIFACT, calls=sample.calls) if sample.calls else _PLAIN_SUCCESS
            )
        return Behaviour(sample.seconds, outcome, self._stop_seconds)


def _blurred(ended: list[tuple[Sample, float]], slow: float) -> list[tuple[Sample, float]]:
    """Else a timeout would be fitted into a gap that only chance left between two slow attempts."""
    spread = [(sample, weight) for sample, weight in ended if sample.seconds <= slow]
    spread += [
        (replace(sample, seconds=sample.seconds * factor), weight / len(_BLUR))
        for sample, weight in ended[len(spread) :]
        for factor in _BLUR
    ]
    return sorted(spread, key=lambda pair: pair[0].seconds)


class StageDraws:
    """A retry has the same input as the attempt before it, so it is drawn from the same size class.

    Classes also end at `tier_edges`, so that no attempt is held to the budget of another size. `wary`
    allows for what has not been seen: after n attempts, the next is slower than all once in n + 1 times.
    """

    def __init__(
        self, samples: Sequence[Sample], tier_edges: Sequence[int] = (), *, wary: bool = False
    ) -> None:
        classes = [part for whole in size_classes(samples) for part in divided(whole, tier_edges)]
        unseen = 1 / (len(samples) + 1) if wary else 0.0
        self.edges = [part.up_to_bytes for part in classes if part.up_to_bytes is not None]
        self.classes = [Distribution(part.samples, unseen) for part in classes]
        self._sizes = sorted(sample.input_bytes for sample in samples if sample.input_bytes is not None) or [
            0
        ]

    def size_at(self, rank: float) -> int:
        return self._sizes[int(rank * len(self._sizes))]

    def for_size(self, input_bytes: int) -> Distribution:
        return self.classes[bisect_left(self.edges, input_bytes)]
