"""What a run says about the findings that are looked for, and which of them tell two runs apart."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from specconform._base.errors import InputError, nearest
from specconform._cli.bisect.search import OFTEN, Sighting
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION, Selected
from specconform._evidence.verdict import Arm, Finding, Result
from specconform._matrix import codes
from specconform._matrix.matrix import Matrix
from specconform._runner import repeat
from specconform._runner.selection import tests_of
from specconform.checks._shared.comparison import is_measured
from specconform.checks._shared.spec import all_checks

_BOOT_FAILED = codes.FAULT_CODES["boot"]
_USER_TEST = "user_test"


class Place(NamedTuple):
    """A test, by positions and not by its id, since the value may be a k or a concurrency."""

    case: int
    check: str
    test: int | str = 0  # among the check's tests; for a user's own, the function


class Symptom(NamedTuple):
    place: Place
    code: str
    arm: Arm
    needs: tuple[Place, ...] = ()  # for a comparison with the approved run, the tests that it compares

    @property
    def places(self) -> tuple[Place, ...]:
        return self.place, *self.needs

    @property
    def timed(self) -> bool:
        by_clock = any(place.check != LIVE and all_checks()[place.check].timed for place in self.places)
        return by_clock and self.code not in codes.SERVER_FAULTS


def checks_for(glob: str | None, *, compared: bool) -> list[str]:
    """The checks that can show such a finding; none if it takes all of them."""
    if glob is None:
        return []
    known = [(check, code) for check in all_checks() for code in codes.of_check(check)] + [(LIVE, _USER_TEST)]
    matching = [(check, code) for check, code in known if fnmatchcase(code, glob)]
    if not matching:
        raise InputError(
            f"--finding {glob!r} matches no code of a failure; {nearest(glob, {code for _, code in known})}"
        )
    if not (matching := [(check, code) for check, code in matching if compared or check != REGRESSION]):
        raise InputError(f"--finding {glob!r} comes from a comparison with an approved run; give --against")
    checks = [_compared_check(code) if check == REGRESSION else check for check, code in matching]
    anywhere = any(code in (*codes.SERVER_FAULTS, _USER_TEST) for _, code in matching)
    return [] if anywhere or "" in checks else list(dict.fromkeys(checks))


def _compared_check(code: str) -> str:
    """The check whose evidence the comparison needs for this code; empty if it may be any."""
    return next((name for name, check in all_checks().items() if code in check.compared_for), "")


def places_of(matrix: Matrix) -> dict[Selected, Place]:
    return {
        test: Place(number, check, index)
        for number, case in enumerate(matrix.cases.values())
        for check in all_checks()
        for index, test in enumerate(tests_of(matrix, case, check))
    }


def keyword_for(matrix: Matrix, symptoms: Iterable[Symptom]) -> str:
    """The `-k` that selects only the tests that show these."""
    tests, cases, parts = {place: test for test, place in places_of(matrix).items()}, list(matrix.cases), []
    for place in dict.fromkeys(place for symptom in symptoms for place in symptom.places):
        if place.check == LIVE and place.case < len(cases):
            parts.append(repeat.keyword_of(Selected(case=cases[place.case], check=LIVE), str(place.test)))
        elif place in tests:
            parts.append(repeat.keyword_of(tests[place]))
    return " or ".join(parts)


@dataclass
class Reading:
    """The results of one run. It has none if the run was refused or broke."""

    reason: str  # the verdict's summary, or why there is none
    glob: str | None = None
    results: dict[Place, list[Result]] = field(default_factory=dict)  # a test's own result first
    seconds: dict[Place, float] = field(default_factory=dict)  # of its probe

    @classmethod
    def of(cls, folder: RunFolder, matrix: Matrix, glob: str | None) -> "Reading":
        verdict, places, cases = folder.verdict(), places_of(matrix), list(matrix.cases)
        reading = cls(verdict.summary if verdict else "the run wrote no verdict", glob)
        if verdict and verdict.replayed:
            return cls("the run was a replay, so it did not boot this value", glob)
        for result in (each for each in (verdict.results if verdict else ()) if each.case in matrix.cases):
            own = Place(cases.index(result.case), LIVE, result.summary.partition(":")[0])
            if (place := own if result.check == LIVE else places.get(result.test)) and result.level != "off":
                reading.results.setdefault(place, []).append(result)
                reading.seconds[place] = folder.server(result.case).seconds.get(result.check, 0)
        return reading

    def symptoms(self) -> dict[Symptom, Finding]:
        found = {}
        for place, results in self.results.items():
            for result, finding in ((each, finding) for each in results for finding in each.findings):
                if self._is_sought(place, result, finding):
                    needs = self._needs(place, result, finding.code) if place.check == REGRESSION else ()
                    found[Symptom(place, finding.code, finding.arm, needs)] = finding
        return found

    def _is_sought(self, place: Place, result: Result, finding: Finding) -> bool:
        if self.glob and self.glob.startswith("boot"):
            return finding.code == _BOOT_FAILED
        if self._boot_failure(place.case):
            return False
        return fnmatchcase(finding.code, self.glob) if self.glob else result.blocks and finding in result.unexcused

    def _boot_failure(self, case: int) -> Result | None:
        results = (each for place, results in self.results.items() if place.case == case for each in results)
        return next((each for each in results if any(found.code == _BOOT_FAILED for found in each.findings)), None)

    def _needs(self, place: Place, result: Result, code: str) -> tuple[Place, ...]:
        own = {other: results[0] for other, results in self.results.items() if other.case == place.case}
        if check := _compared_check(code):
            return tuple(other for other in own if other.check == check)
        rows = {(row.check, row.workload) for row in result.compared or () if row.status == "fail"}
        return tuple(other for other, each in own.items() if (each.check, each.workload) in rows)

    def finding_for(self, symptom: Symptom) -> Finding | None:
        """A known issue may cover only some versions, and those have the finding all the same."""
        if self._boot_failure(symptom.place.case) and symptom.code != _BOOT_FAILED:
            return None
        results = self.results.get(symptom.place, [])
        own = results if self.glob or symptom.place.check == LIVE else results[:1]
        found = (finding for result in own for finding in result.findings)
        return next((each for each in found if (each.code, each.arm) == (symptom.code, symptom.arm)), None)

    def obstacle(self, symptom: Symptom) -> str | None:
        """Why the absence of this symptom from the run would mean nothing."""
        if any(place not in self.results for place in symptom.places):
            return "the run did not have the test" if self.results else self.reason
        results = self.results[symptom.place]
        if symptom.code == _BOOT_FAILED:
            return results[0].summary if results[0].verdict == "error" else None
        for result in results if symptom.place.check == LIVE else results[:1]:
            # A measurement that has no floor is skipped, but its server has come through the traffic.
            survived = symptom.code in codes.SERVER_FAULTS and result.verdict == "skipped" and is_measured(result)
            if not (survived or _is_whole(result)) or self._boot_failure(symptom.place.case):
                broken = self._boot_failure(symptom.place.case) or result
                return broken.unclear or broken.summary
        if reason := _not_sought(symptom, results):
            return reason
        # A new finding takes the place of a drop in the same test, and an unclear result is not reported beside it.
        explained = {
            row.check for row in results[0].compared or () if row.status == "fail" and isinstance(row.now, str)
        }
        for need in (self.results[place][0] for place in symptom.needs):
            hidden = results[0].verdict == "fail" and (need.verdict == "inconclusive" or need.check in explained)
            if hidden or not is_measured(need) or "fault" in need.metrics:
                return need.summary
        return self._not_compared(symptom) if symptom.code.startswith("drop.") else None

    def _not_compared(self, symptom: Symptom) -> str | None:
        """A comparison passes on what it could compare, which leaves out timings from other hardware."""
        own, *warnings = self.results[symptom.place]
        rows = [row for row in own.compared or () if not isinstance(row.now, str)]
        if any(row.check == _compared_check(symptom.code) for row in rows):
            return None
        why = "".join(f"; {each.summary}" for each in warnings)
        return f"no metric of {_compared_check(symptom.code)} was compared with the approved run{why}"

    def _sought(self) -> Iterator[Symptom]:
        """All that the run might have shown."""
        for place, (result, *_) in self.results.items():
            if not self.glob or self.glob.startswith("boot"):
                yield Symptom(place, _BOOT_FAILED if self.glob else "", "speculative")
                continue
            for code in (_USER_TEST, *codes.SERVER_FAULTS) if place.check == LIVE else codes.of_check(place.check):
                if code != _BOOT_FAILED and fnmatchcase(code, self.glob):
                    needs = self._needs(place, result, code) if place.check == REGRESSION else ()
                    yield Symptom(place, code, "speculative", needs)

    def blank(self) -> str | None:
        """Why the run says nothing about any finding, if so."""
        obstacles = list(map(self.obstacle, self._sought()))
        otherwise = f"none of the selected tests can show {self.glob}" if self.results else self.reason
        return None if self.symptoms() or None in obstacles else next(iter(obstacles), otherwise)

    def gap(self) -> str | None:
        """In a run that shows no finding, a test that could not look for one."""
        if self.glob and not self.symptoms():
            blind = ((each.place.check, self.obstacle(each)) for each in self._sought())
            return next((f"{check}: {reason}" for check, reason in blind if reason), None)
        own = (results[0] for results in self.results.values() if not self.symptoms())
        cut = (each for each in own if each.troubled and not _is_whole(each))
        return next((f"{each.check}: {each.unclear or each.summary}" for each in cut), None)

    def sighting(self, symptoms: Sequence[Symptom]) -> tuple[Sighting, str]:
        """Whether the run shows any of them, and in words what it found or why it cannot say."""
        if found := list(filter(None, map(self.finding_for, symptoms))):
            # A drop counts as one finding, but is measured over all the tokens of its test.
            times = max(OFTEN if each.code.startswith("drop.") else each.count for each in found)
            return Sighting(True, times), f"{found[0].code}: {found[0].summary}"
        for symptom in symptoms:
            if obstacle := self.obstacle(symptom):
                unclear = (
                    self.results[place][0].verdict == "inconclusive" or self.results[place][0].unclear
                    for place in symptom.places
                    if place in self.results
                )
                return Sighting(None, retry=symptom.timed and any(unclear)), obstacle
        return Sighting(False), ""


def _is_whole(result: Result) -> bool:
    """Whether the check looked for all its findings. A fault ends it early, and without drafts most cannot show."""
    cut_short = result.unclear or "fault" in result.metrics or not result.metrics.get("accepted", True)
    return result.verdict == "pass" or (result.verdict == "fail" and not cut_short)


def _not_sought(symptom: Symptom, results: Sequence[Result]) -> str | None:
    """A check can pass without the part that would show this code."""
    check = all_checks().get(symptom.place.check)
    for glob, pattern in check.not_sought_if.items() if check else ():
        for result in results if fnmatchcase(symptom.code, glob) else ():
            texts = result.summary, *(result.left_out or ()), *(each.code for each in result.findings)
            if any(re.search(pattern, text) for text in texts):
                return result.summary
    return None


def only_in(these: Sequence[Reading], those: Sequence[Reading]) -> tuple[list[Symptom], str | None]:
    """The symptoms of the first runs that the second surely lack; and why the second cannot say about some others."""
    sure, obstacle = [], None
    for symptom in dict.fromkeys(symptom for reading in these for symptom in reading.symptoms()):
        if not any(reading.finding_for(symptom) for reading in those):
            obstacles = [reading.obstacle(symptom) for reading in those]
            sure += [symptom] if None in obstacles else []
            obstacle = obstacle if None in obstacles else obstacles[0]
    return sure, obstacle


def to_follow(symptoms: Sequence[Symptom], readings: Sequence[Reading]) -> list[Symptom]:
    """One test for each code: where the finding is frequent, and of those the quickest. Causes come before effects."""
    found = {symptom: (finding, each) for each in readings for symptom, finding in each.symptoms().items()}
    for is_weaker in (
        lambda each: each.code in ("new_finding", "grown_finding"),
        lambda each: found[each][0].caused_by or each.arm == "both",
        lambda each: each.timed,
    ):
        symptoms = [each for each in symptoms if not is_weaker(each)] or symptoms

    def cost(symptom: Symptom) -> tuple[int, float]:
        finding, reading = found[symptom]
        return -min(finding.count, OFTEN), sum(reading.seconds[place] for place in symptom.places)

    by_code = {each.code: each for each in sorted(symptoms, key=cost, reverse=True)}
    return sorted(by_code.values(), key=lambda each: codes.rank(each.place.check, each.code))
