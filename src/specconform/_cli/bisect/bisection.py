"""One search, from the two ends to the sentence that says what it found."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.folders import write_atomically
from specconform._base.wording import inert, listed, plural
from specconform._cli.bisect import readings
from specconform._cli.bisect.readings import Reading, Symptom
from specconform._cli.bisect.runs import Runs, Trial
from specconform._cli.bisect.search import Outcome, Purpose, Search, Sighting
from specconform._matrix.matrix import Matrix
from specconform._report.names import name_of
from specconform._runner import plan
from specconform._runner.options import Options

RESULT = "bisect.json"
_TRIES = 3  # before a finding is given up as absent from both ends, or from its test alone
_TRIES_OF_EVERYTHING = 2
_MOST_PARTIAL_ENDS = 2


class Bisection:
    def __init__(
        self, name: str, values: Sequence[str], options: Options, passed_on: Sequence[str], glob: str | None, out: Path
    ) -> None:
        self._name, self._values, self._glob, self._out = name, list(values), glob, out
        self._runs = Runs(name, options, passed_on, glob, out, self.say)
        self._redactor = plan.redactor_for(self._runs.check(values))
        self._followed: list[Symptom] = []
        self._skipped: dict[str, str] = {}  # with the reason
        self._neighbours: Sequence[str | None] = None, None

    def say(self, line: str) -> None:
        print(inert(self._redactor.text(line)), flush=True)

    def run(self, keyword: str) -> bool:
        """Returns whether it found two neighbours that it is sure of."""
        self._write()
        conclusion = self._conclude(keyword)
        self._write()
        self.say("")
        for value in filter(self._skipped.__contains__, self._values):
            self.say(f"Skipped {self._name}={value}: {self._skipped[value]}")
        purposes = Counter("skipped" if each.value in self._skipped else each.purpose for each in self._runs.trials)
        spent = ", ".join(f"{purpose}: {count}" for purpose, count in purposes.items())
        self.say(
            f"{plural(purposes.total(), 'run')} for {len(self._values)} values ({spent}); see {self._out / RESULT}"
        )
        self.say(conclusion)
        return None not in self._neighbours

    def _conclude(self, keyword: str) -> str:
        """Runs the outermost values that give a verdict, until some finding tells them apart."""
        left, tries = list(self._values), 1
        while len(left) > 1:
            first, last = left[0], left[-1]
            if blank := next((end for end in (first, last) if self._is_blank(end, keyword, tries)), None):
                left.remove(blank)
                continue
            gained, first_unclear = readings.only_in(self._readings(last), self._readings(first))
            lost, last_unclear = readings.only_in(self._readings(first), self._readings(last))
            if gained or lost:
                return self._search(left if gained else left[::-1], gained or lost, keyword, lost if gained else [])
            # An end without one test's verdict may hide the finding. All values may lack that one, hence the limit.
            if not (first_unclear or last_unclear) and self._glob and len(self._skipped) < _MOST_PARTIAL_ENDS:
                first_unclear, last_unclear = map(self._gap, (first, last))
            if reason := first_unclear or last_unclear:
                self._skipped[left.pop(0 if first_unclear else -1)] = reason
                continue
            # One run settles a counted finding that both ends show. Anything else may have been luck.
            settled = self._glob and any(not symptom.timed for symptom in self._readings(last)[-1].symptoms())
            if settled or (tries := tries + 1) > (_TRIES if self._glob else _TRIES_OF_EVERYTHING):
                return self._ends_agree(left, keyword)
        return "No result: fewer than two values gave a verdict."

    def _readings(self, value: str) -> list[Reading]:
        return [trial.reading for trial in self._runs.trials if trial.value == value]

    def _gap(self, value: str) -> str | None:
        gaps = [each.gap() for each in self._readings(value)]
        return gaps[-1] if all(gaps) else None

    def _is_blank(self, value: str, keyword: str, tries: int) -> bool:
        while len(self._readings(value)) < tries:
            trial = self._trial(value, keyword, "repeat" if self._readings(value) else "search")
            reasons = [each.blank() for each in self._readings(value)]
            found = ", ".join(dict.fromkeys(symptom.code for symptom in trial.reading.symptoms()))
            self._tell(value, None if reasons[-1] else bool(found), reasons[-1] or found)
            if all(reasons):
                self._skipped[value] = str(reasons[-1])
                return True
        return False

    def _ends_agree(self, left: Sequence[str], keyword: str) -> str:
        first, middle, last = left[0], left[len(left) // 2], left[-1]
        ends = [*self._readings(first), *self._readings(last)]
        shared = listed(list(dict.fromkeys(symptom.code for each in ends for symptom in each.symptoms())))
        what = f"both show {shared}" if shared else f"neither shows {self._glob or 'a failure that blocks'}"
        agree = f"No result: the ends agree. Of {self._name}={first} and {last}, {what}"
        agree += f" in {plural(len(self._readings(last)), 'run')} each."
        agree += "".join(f" But {end} has no verdict in {gap}." for end in (first, last) if (gap := self._gap(end)))
        if middle != last and not self._is_blank(middle, keyword, 1):
            pairs = (self._readings(middle), ends), (ends, self._readings(middle))
            if differing := [symptom.code for pair in pairs for symptom in readings.only_in(*pair)[0]]:
                halves = f"Bisect {first} to {middle}, and {middle} to {last}."
                return f"{agree} The verdict is not monotonic: {middle} differs from both in {differing[0]}. {halves}"
        return f"{agree} Widen the list" + ("." if shared else ", or use a larger profile if the finding is rare.")

    def _search(
        self, order: Sequence[str], symptoms: Sequence[Symptom], keyword: str, others: Sequence[Symptom]
    ) -> str:
        """`order` ends with the value that has the symptoms."""
        self._followed = readings.to_follow(symptoms, self._readings(order[-1]))
        what = self._describe(order[-1])
        self.say(f"Following {what}")
        # A value has the finding even if its baseline has it too, unless that is so from the start.
        twins = [each._replace(arm="both" if each.arm != "both" else "speculative") for each in self._followed]
        old = [each for each in twins if any(reading.finding_for(each) for reading in self._readings(order[0]))]
        self._followed += (each for each in twins if each not in old)
        remarks = list(self._remarks(order, symptoms, old))
        narrow = self._shows_alone(order[-1])
        trials = [each for each in self._runs.trials if narrow or each.purpose != "confirmation"]
        seen = {at: [self._sighting(each)[0] for each in trials if each.value == v] for at, v in enumerate(order)}

        def look(at: int, purpose: Purpose) -> Sighting:
            return self._look(order[at], self._narrow_keyword(order[at]) if narrow else keyword, purpose)

        search = Search(len(order), look, seen, timed=any(each.timed for each in self._followed))
        outcome = search.run()
        for value in (order[at] for at in search.skipped()):
            sighting, reason = self._sighting([each for each in self._runs.trials if each.value == value][-1])
            self._skipped[value] = reason if sighting.shown is None else "its runs disagree with each other"
        aside = listed(list(dict.fromkeys(each.code for each in others if each.code not in what)))
        remarks += [f"Also gone: {aside}; see --finding."] if aside else []
        return "\n".join([self._wording(outcome, search, order, what), *remarks])

    def _remarks(self, order: Sequence[str], symptoms: Sequence[Symptom], old: Sequence[Symptom]) -> Iterator[str]:
        """What the neighbours will not account for."""
        for each in old:
            where = "in both arms" if each.arm == "both" else "with speculation alone"
            yield f"{self._name}={order[0]} is not free of {each.code}: it has it {where}. Only the arm changes."
        results, followed = self._readings(order[-1])[0].results, {each.place.case for each in self._followed}
        others = (each.place for each in symptoms if each.place.case not in followed and each.place in results)
        if cases := list(dict.fromkeys(results[place][0].case for place in others)):
            yield f"The ends also differ in {listed(cases)}, perhaps from another value on. Select each case with -k."

    def _shows_alone(self, value: str) -> bool:
        """Some findings need the traffic of other checks before them, and then every run has to send that."""
        needed = {place for symptom in self._followed for place in symptom.places}
        if self._readings(value)[0].results.keys() <= needed:
            return False
        if any(self._look(value, self._narrow_keyword(value), "confirmation").shown for _ in range(_TRIES)):
            return True
        self.say("It does not show in that test alone, so each run keeps all the selected tests.")
        return False

    def _narrow_keyword(self, value: str) -> str:
        matrix = self._runs.matrix(value)
        return readings.keyword_for(matrix, self._followed) if isinstance(matrix, Matrix) else ""

    def _trial(self, value: str, keyword: str, purpose: Purpose) -> Trial:
        trial = self._runs.run(value, keyword, purpose)
        self._write()
        return trial

    def _look(self, value: str, keyword: str, purpose: Purpose) -> Sighting:
        sighting, words = self._sighting(self._trial(value, keyword, purpose))
        self._tell(value, sighting.shown, words)
        return sighting

    def _sighting(self, trial: Trial) -> tuple[Sighting, str]:
        if self._followed:
            return trial.reading.sighting(self._followed)
        reason = trial.reading.blank()
        return Sighting(None if reason else bool(trial.reading.symptoms())), reason or ""

    def _tell(self, value: str, shown: bool | None, words: str) -> None:
        said = {True: f"shows {words}", False: "does not show it", None: f"gives no verdict: {words}"}[shown]
        self.say(f"{self._name}={value} {said}")

    def _describe(self, value: str) -> str:
        results = self._readings(value)[0].results
        tests = ((each.code, results[each.place][0]) for each in self._followed)
        return " or ".join(f"{code} ({name_of(result)}, {result.case})" for code, result in tests)

    def _wording(self, outcome: Outcome, search: Search, order: Sequence[str], what: str) -> str:
        def tally(at: int) -> str:
            hits, misses, _ = search.tally(at)
            return f"{self._name}={order[at]} showed it in {hits} of {plural(hits + misses, 'run')}"

        if outcome.kind == "everywhere":
            return f"No result: the ends agree after all. Both show {what}, though not in every run. Widen the list."
        if outcome.absent is None or outcome.present is None:
            return f"No result: {what} did not repeat. {tally(len(order) - 1)}."
        tallies = f"{tally(outcome.present)}, and {tally(outcome.absent)}"
        if outcome.kind == "unsure":
            return f"No result: {what} is too rare or unsteady to be sure of. {tallies}. Use a larger profile."
        before, after = sorted((order[outcome.absent], order[outcome.present]), key=self._values.index)
        if outcome.kind == "not_monotonic":
            return (
                f"No result: the verdict is not monotonic, as {what} comes and goes more than once. {tallies}. "
                f"Bisect each part of the list by itself, such as {before} to {after}."
            )
        self._neighbours = before, after
        change = "appears" if after == order[outcome.present] else "goes away"
        lines = [f"{what} {change} between {self._name}={before} and {after}.", f"{tallies}."]
        if between := self._values[self._values.index(before) + 1 : self._values.index(after)]:
            lines.append(f"The change may be in a skipped value between them: {', '.join(between)}.")
        return "\n".join([*lines, *self._bug_report(order[outcome.present])])

    def _bug_report(self, value: str) -> list[str]:
        trials = (each for each in self._runs.trials if each.value == value)
        found = ((each.folder, each.reading.finding_for(symptom)) for each in trials for symptom in self._followed)
        return [
            f"Bug report: {path}/{finding.bug_report}" for path, finding in found if finding and finding.bug_report
        ][:1]

    def _write(self) -> None:
        """After every run, so a search that is killed leaves no earlier answer standing."""
        runs = [
            {
                "value": trial.value,
                "purpose": trial.purpose,
                "shown": self._sighting(trial)[0].shown,
                "folder": trial.folder and str(trial.folder.relative_to(self._out)),
            }
            for trial in self._runs.trials
        ]
        before, after = self._neighbours
        skipped = [value for value in self._values if value in self._skipped]
        result = {"format": 1, "before": before, "after": after, "skipped": skipped, "runs": runs}
        write_atomically(self._out / RESULT, json.dumps(self._redactor.data(result), indent=2) + "\n")
