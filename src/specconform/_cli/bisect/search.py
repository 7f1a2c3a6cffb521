"""A binary search that allows for values without a verdict, findings that show only sometimes, and noisy clocks.

Positions are ordered so that the finding is absent at the start and present at the end.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

Purpose = Literal["search", "repeat", "confirmation"]

OFTEN = 5  # a finding that occurs so many times in a run is hardly ever missed by chance
_DOUBT = 0.005  # the chance that a value has the finding, and yet missed it in every run
_MOST_RUNS = 30  # of a value that has not shown it
_FEWEST_HITS, _MOST_RUNS_TO_SEE_AGAIN = 3, 15
_MOST_BLANKS = 3
_LEAD, _MOST_VOTES = 3, 5  # a timed finding must win or lose by 3 to 0 or by 4 to 1


class Sighting(NamedTuple):
    """What one run of one value shows."""

    shown: bool | None  # None if it gave no verdict
    times: int = 0  # that the finding occurred in the run
    retry: bool = False  # another run may give the verdict that this one lacks


class Outcome(NamedTuple):
    kind: Literal["found", "everywhere", "not_monotonic", "unsure"]
    absent: int | None = None
    present: int | None = None


class Search:
    def __init__(
        self,
        size: int,
        look: Callable[[int, Purpose], Sighting],
        seen: Mapping[int, Sequence[Sighting]],
        *,
        timed: bool,
    ) -> None:
        self._look, self._timed = look, timed
        self._seen = [list(seen.get(at, ())) for at in range(size)]
        self._spot_checked = False

    def run(self) -> Outcome:
        while not isinstance(step := self._next(), Outcome):
            self._seen[step[0]].append(self._look(*step))
        return step

    def tally(self, at: int) -> tuple[int, int, int]:
        """The runs that showed the finding, those that did not, and those without a verdict."""
        shown = [each.shown for each in self._seen[at]]
        return shown.count(True), shown.count(False), shown.count(None)

    def skipped(self) -> list[int]:
        return [at for at, runs in enumerate(self._seen) if runs and self._verdict(at) is None]

    def _next(self) -> tuple[int, Purpose] | Outcome:
        """Each step is chosen from all the runs so far, so a repeat that overturns a verdict needs no undoing."""
        positions = range(len(self._seen))
        if (undecided := next(filter(self._is_undecided, positions), None)) is not None:
            return undecided, "repeat"
        verdicts = list(map(self._verdict, positions))
        if True not in verdicts:
            return Outcome("unsure")
        present = verdicts.index(True)
        if False in verdicts[present:]:
            later = verdicts.index(False, present)
            return self._confirm(later, present, "repeat") or Outcome("not_monotonic", later, present)
        absent = max((at for at in range(present) if verdicts[at] is False), default=-1)
        if untried := [at for at in range(absent + 1, present) if not self._seen[at]]:
            return untried[len(untried) // 2], "search"
        if absent < 0:
            return Outcome("everywhere", present=present)
        return self._confirm(absent, present, "confirmation") or self._spot_check() or Outcome("found", absent, present)

    def _confirm(self, absent: int, present: int, purpose: Purpose) -> tuple[int, Purpose] | Outcome | None:
        for at, most in (present, _MOST_RUNS_TO_SEE_AGAIN), (absent, _MOST_RUNS):
            if not self._is_sure(at):
                spent = len(self._seen[at]) >= most or self.tally(at)[2] >= _MOST_BLANKS
                return Outcome("unsure", absent, present) if spent else (at, purpose)
        return None

    def _spot_check(self) -> tuple[int, Purpose] | None:
        """Halving never sees a second change. If log2(n) + 3 runs leave one over, it goes to the widest gap."""
        size, spent = len(self._seen), sum(map(bool, self._seen)) - len(self.skipped())
        runs = itertools.groupby(range(size), key=lambda at: bool(self._seen[at]))
        widest = max((list(gap) for tried, gap in runs if not tried), key=len, default=[])
        if self._spot_checked or not widest or spent + 1 > math.log2(size) + 3:
            return None
        self._spot_checked = True
        return widest[len(widest) // 2], "search"

    def _is_undecided(self, at: int) -> bool:
        hits, misses, blanks = self.tally(at)
        if not self._seen[at] or blanks >= _MOST_BLANKS:
            return False
        return (self._timed and hits == misses) if hits or misses else self._seen[at][-1].retry

    def _verdict(self, at: int) -> bool | None:
        """A count that is wrong once is wrong. A clock can err either way, so its runs vote."""
        hits, misses, blanks = self.tally(at)
        if hits and not self._timed:
            return True
        spent = blanks >= _MOST_BLANKS or (self._timed and hits + misses >= _MOST_VOTES)
        return None if hits == misses or (spent and not self._is_sure(at)) else hits > misses

    def _is_sure(self, at: int) -> bool:
        hits, misses, _ = self.tally(at)
        if self._timed:
            return abs(hits - misses) >= _LEAD
        return hits >= _FEWEST_HITS if hits else misses >= 2 and self._chance_to_miss(misses) <= _DOUBT

    def _chance_to_miss(self, times: int) -> float:
        """Beta-binomial, from the values that have the finding. One that occurs often in a run is seldom missed."""
        runs = [each for runs in self._seen if any(run.shown for run in runs) for each in runs]
        counts, misses = [each.times for each in runs if each.shown], sum(each.shown is False for each in runs)
        credit = 1 if misses else max(1, min([OFTEN, *counts]))
        return math.prod((1 + misses + n) / (1 + misses + credit + len(counts) + n) for n in range(times))
