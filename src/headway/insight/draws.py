"""Probability distributions from which a simulation draws a stage's attempts."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf
from statistics import median

from msgspec.structs import replace

from headway.core.artifacts import Artifact, Blob
from headway.core.events import Ended, Outcome
from headway.engines.simulated import Behaviour
from headway.insight.samples import Sample, size_classes, slow_threshold, split_at
from headway.insight.survival import kaplan_meier_weights

ARTIFACT = Artifact(Blob("0" * 64, 0))
_SMOOTHING_FACTORS = (0.7, 0.85, 1.0, 1.2, 1.4)


class Distribution:
    """The distribution of a stage's attempts on inputs of one size class.

    A cut-off sample is drawn as one that lasted longer, or as a hang if none did. With an `unseen` share,
    that many more attempts hang, and the durations of the few slow ones are smoothed.
    """

    def __init__(self, samples: Sequence[Sample], unseen: float = 0.0) -> None:
        self.samples = samples
        ordered = sorted(samples, key=lambda sample: (sample.seconds, sample.cut_off))
        weights, never_ended = kaplan_meier_weights([sample.cut_off for sample in ordered])
        seen = 1 - unseen
        self.ended = [
            (sample, weight * seen) for sample, weight in zip(ordered, weights, strict=True) if weight
        ]
        """These are the samples that ran to their end, shortest first, each with its probability."""
        if unseen:
            self.ended = _smoothed(self.ended, slow_threshold(samples))
        lags = [sample.stop_seconds for sample in samples if sample.stop_seconds is not None]
        self._stop_seconds = median(lags) if lags else 0.0
        self._cumulative = list(accumulate(weight for _, weight in self.ended))
        self._seconds = [sample.seconds for sample, _ in self.ended]
        self._behaviours = [self._behaviour(sample) for sample, _ in self.ended]
        hang = Behaviour(inf, Outcome(Ended.OK, artifact=ARTIFACT), self._stop_seconds)
        self._behaviours.append(hang if unseen or never_ended else self._behaviours[-1])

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
        ended, artifact = (Ended.OK, ARTIFACT) if sample.failure is None else (Ended.FAILED, None)
        outcome = Outcome(ended, sample.failure, artifact, calls=sample.calls)
        return Behaviour(sample.seconds, outcome, self._stop_seconds)


def _smoothed(ended: list[tuple[Sample, float]], slow: float) -> list[tuple[Sample, float]]:
    """Spread out the slow samples, so that no timeout is fitted into a chance gap between two of them."""
    spread = [(sample, weight) for sample, weight in ended if sample.seconds <= slow]
    spread += [
        (replace(sample, seconds=sample.seconds * factor), weight / len(_SMOOTHING_FACTORS))
        for sample, weight in ended[len(spread) :]
        for factor in _SMOOTHING_FACTORS
    ]
    return sorted(spread, key=lambda pair: pair[0].seconds)


class StageDraws:
    """One distribution for each size class of a stage's input, since a retry keeps its input.

    Classes also end at `tier_edges`, so that no attempt is held to the budget of another size. `pessimistic`
    allows for what has not been seen: after n attempts, the next is slower than all once in n + 1 times.
    """

    def __init__(
        self, samples: Sequence[Sample], tier_edges: Sequence[int] = (), *, pessimistic: bool = False
    ) -> None:
        classes = [part for whole in size_classes(samples) for part in split_at(whole, tier_edges)]
        unseen = 1 / (len(samples) + 1) if pessimistic else 0.0
        self.edges = [part.up_to_bytes for part in classes if part.up_to_bytes is not None]
        self.classes = [Distribution(part.samples, unseen) for part in classes]
        self._sizes = sorted(s.input_bytes for s in samples if s.input_bytes is not None) or [0]

    def size_at(self, rank: float) -> int:
        return self._sizes[int(rank * len(self._sizes))]

    def for_size(self, input_bytes: int) -> Distribution:
        return self.classes[bisect_left(self.edges, input_bytes)]
