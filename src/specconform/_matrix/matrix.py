"""A matrix with its defaults filled in: the cases, their groups and the workloads."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from specconform._base.errors import nearest
from specconform._base.folders import typed_path
from specconform._base.secrets import secrets_in_arguments, secrets_in_variables
from specconform._matrix import source as matrix_source
from specconform._matrix.checks import Checks, CheckSettings, installed_checks
from specconform._matrix.profiles import FIRST_WORKLOAD_CONCURRENCY, Sizes
from specconform._matrix.schema import LOOKUP_METHODS, Device, Draft, EngineSettings, MatrixFile, Model, Workload
from specconform._matrix.source import Key, Source

REPETITIVE = "repetitive"
_MAX_CASES = 5000

S = TypeVar("S", bound=CheckSettings)


@dataclass(frozen=True)
class Case:
    engine_name: str
    model_name: str
    draft_name: str
    k: int
    engine: EngineSettings
    model: Model
    draft: Draft
    checks: Checks
    device: Device
    ambiguous: bool = False  # another engine and model of the matrix spell the same ENGINE-MODEL

    def settings(self, kind: type[S]) -> S:
        """This case's settings for the check whose settings class is `kind`."""
        return next(each for each in vars(self.checks).values() if type(each) is kind)

    @property
    def group(self) -> str:
        """Cases of one group differ only in the draft, and share a baseline. No table's name can hold a plus."""
        return f"{self.engine_name}{'+' if self.ambiguous else '-'}{self.model_name}"

    @property
    def id(self) -> str:
        return f"{self.engine_name}-{self.model_name}-{self.name_in_group}"

    @property
    def name_in_group(self) -> str:
        return f"{self.draft_name}-k{self.k}"

    @property
    def is_prompt_lookup(self) -> bool:
        """Whether drafts are copied from earlier text, and so appear only where text repeats."""
        return self.draft.method in LOOKUP_METHODS


class Matrix:
    def __init__(self, source: Source, file: MatrixFile) -> None:
        self.source = source
        self.file = file
        self.sizes = Sizes(file.profile, file.device)
        self.cases = self._expand_cases()
        self.on_default_ladder: str | None = None  # the workload whose concurrencies come from the profile
        self.workloads = self._fill_workloads()
        self.busiest = self._busiest_by_group()
        self._check_patterns()
        for check in installed_checks().values():
            check.validate(self)

    @classmethod
    def load(cls, path: Path, unexpanded: Collection[str] = ()) -> "Matrix":
        return cls(*matrix_source.read(path.absolute(), unexpanded))

    @classmethod
    def restore(cls, path: Path, tables: dict[str, Any]) -> "Matrix":
        """The matrix that `tables()` gave."""
        return cls(Source(path), matrix_source.validate(Source(path), tables))

    def tables(self) -> dict[str, Any]:
        return self.file.model_dump(mode="json", exclude_unset=True)

    def local(self, path: str) -> Path:
        return typed_path(self.source.path.parent, path).resolve()

    def workloads_of(self, case: Case, check: str) -> dict[str, Workload]:
        """The workloads on which this check is judged."""
        if own := installed_checks()[check].own_workloads:
            return own(self, case)
        return self.workloads | ({REPETITIVE: Workload()} if installed_checks()[check].judges_repetitive(case) else {})

    def secrets(self) -> list[str]:
        found = []
        for table in itertools.chain(self.file.engines.values(), self.file.models.values(), self.file.drafts.values()):
            found += secrets_in_variables(table.env) + secrets_in_arguments(table.args)
        for engine in self.file.engines.values():
            found += secrets_in_arguments([engine.url or "", engine.baseline_url or "", *(engine.command or [])])
        return found

    def _expand_cases(self) -> dict[str, Case]:
        file = self.file
        for name, model in file.models.items():
            self._check_names(model.engines, file.engines, "models", name, "engines")
        for name, draft in file.drafts.items():
            self._check_names(draft.engines, file.engines, "drafts", name, "engines")
            self._check_names(draft.models, file.models, "drafts", name, "models")
        cases: dict[str, Case] = {}
        for case in self._product():
            if case.id in cases:
                raise self.source.error(f"two cases have the id {case.id}; rename a table", "drafts", case.draft_name)
            if len(cases) == _MAX_CASES:
                raise self.source.error(f"makes more than {_MAX_CASES:,} cases")
            cases[case.id] = case
        for section in ("engine", "model", "draft"):
            used = {getattr(case, f"{section}_name") for case in cases.values()}
            for name in getattr(file, f"{section}s").keys() - used:
                raise self.source.error("is in no case: the engines and models lists leave it out", f"{section}s", name)
        pairs = {(case.engine_name, case.model_name): case.group for case in cases.values()}
        spellings = Counter(pairs.values())
        return {case.id: replace(case, ambiguous=spellings[case.group] > 1) for case in cases.values()}

    def _product(self) -> Iterator[Case]:
        file = self.file
        for engine, model, draft in itertools.product(file.engines, file.models, file.drafts):
            fits = file.models[model].engines, file.drafts[draft].engines, file.drafts[draft].models
            names = engine, engine, model
            if any(allowed and name not in allowed for allowed, name in zip(fits, names, strict=True)):
                continue
            for k in file.drafts[draft].k:
                checks = file.checks
                for pattern, settings in file.cases.items():
                    if fnmatchcase(f"{engine}-{model}-{draft}-k{k}", pattern.lower()):
                        checks = checks.overlaid(settings.checks)
                tables = self._engine(engine), file.models[model], file.drafts[draft]
                yield Case(engine, model, draft, k, *tables, checks.for_model(model), file.device)

    def _engine(self, name: str) -> EngineSettings:
        engine = self.file.engines[name]
        if not engine.kubernetes:
            return engine
        variables = (variable for draft in self.file.drafts.values() for variable in draft.env)
        return engine.model_copy(update={"kubernetes": engine.kubernetes.in_matrix(self.source.path.parent, variables)})

    def _check_names(self, names: list[str] | None, known: Iterable[str], *keys: Key) -> None:
        for name in names or ():
            if name not in known:
                raise self.source.error(f"there is no {name!r}; {nearest(name, known)}", *keys)

    def check_tables(self) -> Iterator[tuple[tuple[str, ...], Checks]]:
        yield ("checks",), self.file.checks
        for pattern, settings in self.file.cases.items():
            yield ("cases", pattern, "checks"), settings.checks

    def _fill_workloads(self) -> dict[str, Workload]:
        declared = self.file.workloads
        tables = self.check_tables()
        named = {name: (*keys, *rest) for keys, checks in tables for name, rest in checks.workloads_named().items()}
        public = self.file.profile != "quick"
        datasets = {
            "sharegpt": "sharegpt",
            "chat": "bundled-chat",
            "reasoning": "math-level5" if public else "bundled-reasoning",
            "code": "bundled-code",
            "tools": "bundled-tools",
        }
        # The name sharegpt always means the real set, so the quick profile's stand-in has a name of its own.
        conversations = [name for name in ("sharegpt", "chat") if name in declared or name in named]
        workloads: dict[str, Workload] = {}
        first = conversations or ["sharegpt" if public else "chat"]
        for name in dict.fromkeys([*first, "reasoning", "code", "tools", *declared]):
            workload = declared.get(name, Workload())
            if name == REPETITIVE:
                raise self.source.error("this name belongs to the built-in repeating prompts", "workloads", name)
            if name == "sharegpt" and (workload.dataset or name) != name:
                cause = "another set may not go by this name; call the workload chat"
                raise self.source.error(cause, "workloads", name)
            if not workload.path and not workload.dataset:
                workload = workload.model_copy(update={"dataset": datasets.get(name, name)})
            if workload.random and not workload.shaped:
                raise self.source.error("random prompts need input_tokens and output_tokens", "workloads", name)
            if not workloads and not workload.model_fields_set & {"concurrency", "rate"}:
                workload = workload.model_copy(update={"concurrency": self.sizes.of(FIRST_WORKLOAD_CONCURRENCY)})
                self.on_default_ladder = name if workload.enabled else None
            if workload.enabled:
                workloads[name] = workload
        if not workloads:
            raise self.source.error("every workload is disabled", "workloads")
        for name, keys in named.items():
            self._check_names([name], [*workloads, REPETITIVE], *keys)
        return workloads

    def _busiest_by_group(self) -> dict[str, int]:
        """The highest concurrency that any probe may send, whichever tests are selected."""
        busiest: dict[str, int] = {}
        for case in self.cases.values():
            busiest[case.group] = max(
                busiest.get(case.group, 1),
                *(check.highest_concurrency(case, self.sizes) for check in installed_checks().values()),
                *(max(workload.concurrency) for workload in self.workloads.values()),
            )
        return busiest

    def _check_patterns(self) -> None:
        patterns: list[tuple[str, tuple[Key, ...]]] = [(pattern, ("cases", pattern)) for pattern in self.file.cases]
        for index, issue in enumerate(self.file.known_issues):
            patterns.append((issue.case, ("known_issues", index, "case")))
            if issue.workload:
                self._check_names([issue.workload], [*self.workloads, REPETITIVE], "known_issues", index, "workload")
        for pattern, keys in patterns:
            if not any(fnmatchcase(case, pattern.lower()) for case in self.cases):
                raise self.source.error(f"matches no case; {nearest(pattern, self.cases)}", *keys)
