"""The tables, in Markdown."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.calibration import other_traffic, outputs, trials
from benchmarks.calibration.rules import RULES
from benchmarks.calibration.runs import Recorded, compare, grouped
from specconform._base.wording import plural
from specconform._evidence.verdict import Result

_GATE_TRIALS = 300
_RULE_TRIALS = 50
_STATEMENT_TRIALS = 200
_MORE_AT_THE_TARGET = 6
_HEALTHY = "healthy"
_SPREAD = {
    "Highest regret": ("identity", "max_regret"),
    "Tolerance": ("identity", "tolerance"),
    "Cold ratio": ("cold_start", "ratio"),
    "Speed-up": ("speedup", "speedup"),
}

Row = Sequence[object]


def _table(title: str, header: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(str(cell) for cell in row)} |" for row in rows]
    head = [f"| {' | '.join(map(str, header))} |", "|---" * len(header) + "|"]
    return "\n".join([f"**{title}**", "", *(head + lines if lines else ["No run has the evidence for this."])])


def _count(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)}" if outcomes else ""


def _stopped(results: Sequence[Result]) -> str:
    unsure = sum(result.blocks and result.verdict != "fail" for result in results)
    return _count([result.blocks for result in results]) + (f" ({unsure}?)" if unsure else "")


def _span(cases: Iterable[Recorded], check: str, metric: str) -> str:
    """Over each run's first test of that check."""
    found = (real.tests[test].result.metrics.get(metric) for real in cases for test in real.tests_of(check)[:1])
    values = [value for value in found if isinstance(value, int | float)]
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values)))) if values else ""


def _set_up(real: Recorded) -> str:
    return real.set_up


@dataclass(frozen=True)
class Tables:
    cases: Sequence[Recorded]
    seed: int
    effort: float

    def all(self) -> Iterator[str]:
        yield self.real_runs()
        yield self.real_reds()
        yield self.real_spread()
        yield self.whole_gate()
        yield from map(self.curve, trials.CURVES)
        yield self.statements()
        yield self.rules()
        yield self.other_traffic()

    def real_runs(self) -> str:
        rows = []
        for name, cases in grouped(self._healthy(), _set_up).items():
            runs = list(grouped(cases, lambda real: str(id(real.run))).values())
            results = [[judged.result for real in run for judged in real.tests.values()] for run in runs]
            checks = [{result.check for result in each} for each in results]
            green = [not any(result.blocks for result in each) for each in results]
            upgrades = [result for real in cases for result in self._upgrades(real)]
            sizes = sorted(Counter(map(len, checks)).items(), reverse=True)
            widths = ", ".join(f"{size} in {plural(count, 'run')}" for size, count in sizes)
            rows.append([name, widths, _count(green), _count([not result.blocks for result in upgrades])])
        header = ["Set-up", "Checks", "Green", "Green in `regression`, against a twin"]
        return _table("Real runs of healthy servers", header, rows)

    def real_reds(self) -> str:
        alike: dict[tuple[str, ...], list[Result]] = {}
        for real in self._healthy():
            for result in [*(judged.result for judged in real.tests.values()), *self._upgrades(real)]:
                alike.setdefault((real.set_up, real.case.draft_name, result.check), []).append(result)
        rows = [
            [*key, _stopped(results), red.summary.replace("|", r"\|")]
            for key, results in alike.items()
            if (red := next((result for result in results if result.blocks), None))
        ]
        rows += [
            [*key, f"{_count([result.excused for result in results])}, a true red", str(bug.known_issue)]
            for key, results in alike.items()
            if (bug := next((result for result in results if result.excused), None))
        ]
        header = ["Set-up", "Draft", "Check", "Not green", "For example"]
        return _table("Real results that were not green", header, rows or [["none", *[""] * 4]])

    def real_spread(self) -> str:
        rows = [
            [name, len(cases), *(_span(cases, *metric) for metric in _SPREAD.values())]
            for name, cases in grouped(self._healthy(), lambda real: f"{real.set_up}, {real.case.draft_name}").items()
        ]
        return _table(
            "The spread between real boots", ["Case", "Boots", *_SPREAD], (row for row in rows if any(row[2:]))
        )

    def whole_gate(self) -> str:
        rows = []
        for name, cases in grouped(self._healthy(), _set_up).items():
            luck, checks, reds = self._luck("gate", name), set[str](), list[set[str]]()
            for _ in self._trials(_GATE_TRIALS):
                results = list(trials.whole_gate(cases, luck))
                checks |= {result.check for result in results}
                reds.append({f"{result.check} {result.verdict}" for result in results if result.blocks})
            causes = Counter(cause for each in reds for cause in each)
            why = ", ".join(f"{cause}: {count}" for cause, count in sorted(causes.items()))
            rows.append(
                [name, len({real.case.draft_name for real in cases}), len(checks), _count(list(map(bool, reds))), why]
            )
        return _table("Resampled runs of healthy servers", ["Set-up", "Cases", "Checks", "Not green", "Why"], rows)

    def curve(self, curve: trials.Curve) -> str:
        rows = []
        for name, cases in grouped(curve.sources(self._healthy()), _set_up).items():
            cells = []
            for label, size in curve.sizes.items():
                luck = self._luck(curve.title, name, label)
                count = self._trials(curve.trials * (_MORE_AT_THE_TARGET if label == curve.target else 1))
                cells.append(_stopped([curve.attempt(luck.choice(cases), size, luck.getrandbits(64)) for _ in count]))
            rows.append([name, *cells])
        return _table(curve.title, ["Set-up", *curve.sizes], rows)

    def statements(self) -> str:
        rows = []
        for check in trials.STATING:
            sources = [real for real in self._healthy() if trials.draws(real, check, 0)]
            for name, cases in grouped(sources, _set_up).items():
                luck = self._luck("stated", check, name)
                draws = (
                    trials.draws(luck.choice(cases), check, luck.getrandbits(64))
                    for _ in self._trials(_STATEMENT_TRIALS)
                )
                if tried := [found for each in draws if (found := trials.stated_fault(each[0]))]:
                    statements, results = zip(*tried, strict=True)
                    rows.append([f"`{check}`", name, sorted(statements)[len(tried) // 2], _stopped(results)])
        return _table(
            "The smallest fault that a pass states, planted", ["Check", "Set-up", "The median", "Stopped"], rows
        )

    def rules(self) -> str:
        rows, totals = list[Row](), dict[str, list[list[bool]]]()
        for set_up, kind, cases, real in self._identity_servers():
            luck, wrong = self._luck("rules", set_up, kind), []
            for _ in self._trials(_RULE_TRIALS):
                (draw,) = trials.draws(luck.choice(cases), "identity", luck.getrandbits(64))
                judged = outputs.identity(draw) if real else trials.WRONG_TOKENS.plant(draw, 1 / 1000)
                wrong.append([stops(judged) == (kind == _HEALTHY) for stops in RULES.values()])
            rows.append([set_up, kind, real, *map(_count, zip(*wrong, strict=True))])
            error = "false alarms" if kind == _HEALTHY else "8-bit arms passed" if "q8" in kind else "misses"
            totals.setdefault(error, []).extend(wrong)
        rows += [
            ["**All**", f"**{error}**", "", *map(_count, zip(*wrong, strict=True))] for error, wrong in totals.items()
        ]
        header = ["Set-up", "Server", "Real runs that ours stopped", *RULES]
        return _table("Wrong answers of each identity rule, resampled", header, rows)

    def other_traffic(self) -> str:
        rows = []
        for set_up, kind, cases, real in self._identity_servers():
            luck = self._luck("other traffic", set_up, kind)
            if real:
                stopped = [other_traffic.is_stopped(luck.choice(cases), luck) for _ in self._trials(_RULE_TRIALS)]
                rows.append([set_up, kind, _count(stopped)])
        return _table("The wide tolerance, on held-out prompts", ["Set-up", "Server", "Stopped"], rows)

    def _identity_servers(self) -> Iterator[tuple[str, str, list[Recorded], str]]:
        """Each kind of server on each set-up, its real runs, and how those ended."""
        sources = [real for real in self.cases if trials.draws(real, "identity", 0)]
        for set_up, cases in grouped(sources, _set_up).items():
            for kind, alike in grouped(cases, lambda real: real.fault or _HEALTHY).items():
                results = [real.tests[test].result for real in alike for test in real.tests_of("identity")]
                yield set_up, kind, alike, _stopped(results)
            if healthy := trials.WRONG_TOKENS.sources([real for real in cases if not real.fault]):
                yield set_up, "1 wrong token in 1,000", healthy, ""

    def _healthy(self) -> list[Recorded]:
        return [real for real in self.cases if not real.fault]

    def _upgrades(self, real: Recorded) -> list[Result]:
        """A twin has only the timed checks."""
        shared = (
            (twin, {test: each for test, each in real.tests.items() if test in twin.tests}) for twin in real.twins
        )
        return [compare(twin.side(twin.tests), real.side(tests)) for twin, tests in shared]

    def _luck(self, *purpose: str) -> random.Random:
        return random.Random(repr((self.seed, purpose)))

    def _trials(self, usual: int) -> range:
        return range(math.ceil(usual * self.effort))
