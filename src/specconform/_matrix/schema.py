"""The tables of a matrix file."""

import fnmatch
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from specconform._base.errors import nearest
from specconform._matrix import codes
from specconform._matrix.checks import CheckTables, installed_checks, parse_checks
from specconform._matrix.container import Container as Container
from specconform._matrix.kubernetes import Kubernetes
from specconform._matrix.request import RequestSettings
from specconform._matrix.values import (
    Argument,
    Count,
    Counts,
    Glob,
    KeyProblem,
    Lower,
    Name,
    Named,
    OneOrMore,
    Rates,
    Seconds,
    Share,
    Size,
    Table,
    Text,
    Url,
)

Method = Literal["eagle", "eagle3", "mtp", "dflash", "dspark", "draft", "ngram", "suffix"]
Device = Literal["gpu", "cpu"]
Filled = Annotated[Text, Field(min_length=1)]

LOOKUP_METHODS = ("ngram", "suffix")
RANDOM = "random"


class Flags(Table):
    args: list[Argument] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)


class Serving(Flags):
    """Settings for both arms. A model's win over its engine's."""

    context: Annotated[int, Field(ge=64)] | None = None
    max_sequences: Count | None = None
    tensor_parallel: Count | None = None
    memory_share: Share | None = None


class EngineSettings(Serving):
    kind: Name | None = None
    image: Filled | None = None
    command: OneOrMore[Filled] | None = None
    install: Filled | None = None
    url: Url | None = None
    baseline_url: Url | None = None
    api_key_env: Filled | None = None
    keep_compile_cache: bool = False
    container: Container = Field(default_factory=Container)
    kubernetes: Kubernetes | None = None
    launcher: Name | None = None
    launcher_options: dict[str, Any] = Field(default_factory=dict)

    @property
    def launcher_name(self) -> str:
        if self.launcher or self.kubernetes:
            return self.launcher or "kubernetes"
        return "attached" if self.url else "docker" if self.image else "process"

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        given = [key for key in ("image", "command", "install", "url") if getattr(self, key)]
        if len(given) != 1 and given != ["image", "command"]:
            has = " and ".join(given) or "none"
            raise ValueError(f"needs exactly one of image, command, install and url, or image with command; has {has}")
        if self.kubernetes and not self.image:
            raise KeyProblem("applies only to an engine with an image", "kubernetes")
        if self.kubernetes and self.launcher not in (None, "kubernetes"):
            raise KeyProblem("an engine with a kubernetes table runs in pods, so it takes no launcher", "launcher")
        if bool(self.url) != bool(self.baseline_url):
            raise KeyProblem("url and baseline_url go together", "url" if self.url else "baseline_url")
        if self.launcher and self.url:
            raise KeyProblem("a server at a url is running already, so it takes no launcher", "launcher")
        if self.launcher_options and not self.launcher:
            raise KeyProblem("applies only to an engine with a launcher", "launcher_options")
        if "container" in self.model_fields_set and not self.image:
            raise KeyProblem("applies only to an engine with an image", "container")
        return self


class Model(Serving):
    path: Filled
    revision: Filled | None = None
    quant: Name | None = None
    chat: bool = True
    engines: OneOrMore[Name] | None = None


class Draft(Flags):
    method: Annotated[Method, Lower]
    k: Counts
    model: Filled | None = None
    revision: Filled | None = None
    quant: Name | None = None
    engines: OneOrMore[Name] | None = None
    models: OneOrMore[Name] | None = None

    @model_validator(mode="after")
    def _drafter_fits_method(self) -> Self:
        if self.method in LOOKUP_METHODS and self.model:
            raise KeyProblem(f"the method {self.method} uses no drafter", "model")
        if self.method not in (*LOOKUP_METHODS, "mtp") and not self.model:
            raise KeyProblem(f'the method {self.method} needs a drafter: add model = "..."', "method")
        return self


class Workload(Table):
    path: Filled | None = None
    dataset: Name | None = None
    column: Filled | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    concurrency: Counts = Field(default_factory=lambda: [1])
    rate: Rates | None = None
    requests: Annotated[int, Field(ge=4, le=10**6)] | None = None
    seconds: Seconds | None = None
    enabled: bool = True
    request: RequestSettings = Field(default_factory=dict)
    row_settings: bool = False
    turns: Annotated[int, Field(ge=1, le=64)] = 1
    max_prompt_tokens: Annotated[int, Field(ge=16, le=10**7)] | None = None

    @property
    def random(self) -> bool:
        return self.dataset == RANDOM

    @property
    def shaped(self) -> bool:
        """Whether timed replies run to the token limit, as "8k in, 1k out" implies."""
        return bool(self.input_tokens and self.output_tokens)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path and self.dataset:
            raise KeyProblem("give path or dataset, not both", "dataset")
        if self.column and not self.path:
            raise KeyProblem("applies only to a workload with a path", "column")
        return self

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.random and (self.row_settings or self.turns > 1):
            raise KeyProblem("random prompts have no rows and no turns", "turns" if self.turns > 1 else "row_settings")
        if self.input_tokens and self.max_prompt_tokens:
            raise KeyProblem("input_tokens gives every prompt one length; leave one of them out", "max_prompt_tokens")
        if self.input_tokens and self.turns > 1:
            raise KeyProblem("input_tokens gives every prompt one length, and a conversation grows", "turns")
        if self.output_tokens and "max_tokens" in self.request:
            raise KeyProblem("give output_tokens or this, not both", "request", "max_tokens")
        return self


class CaseSettings(Table):
    checks: CheckTables = Field(default_factory=parse_checks)


class KnownIssue(Table):
    case: Name
    check: Name
    reason: Filled
    workload: Name | None = None
    finding: OneOrMore[Name] | None = None  # globs of finding codes; without it, the whole check is excused
    version: OneOrMore[Glob] | None = None  # globs of engine versions

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        if self.check not in installed_checks():
            raise KeyProblem(f"there is no check {self.check!r}; {nearest(self.check, installed_checks())}", "check")
        known = codes.of_check(self.check)
        for pattern in self.finding or ():
            if not (matched := fnmatch.filter(known, pattern)):
                raise KeyProblem(f"{self.check} has no finding {pattern!r}; {nearest(pattern, known)}", "finding")
            if codes.never_excused().issuperset(matched):
                raise KeyProblem(f"no known issue can excuse {matched[0]}", "finding")
        return self


class _AdaptiveDefaults(Table):
    def __eq__(self, other: object) -> bool:
        # Setting a key to its default stops it from adapting, so a resume must notice it.
        return isinstance(other, type(self)) and self.model_dump(exclude_unset=True) == other.model_dump(
            exclude_unset=True
        )


class Timeouts(_AdaptiveDefaults):
    """Unless the matrix sets them, `request` and `stall` grow with the work and the server's measured speed."""

    boot: Seconds = 1800
    request: Seconds = 600
    stall: Seconds = 120


class Watchdog(_AdaptiveDefaults):
    """Unless the matrix sets it, `min_free_host` is higher on a machine with unified memory."""

    min_free_host: Size = 2**29
    # Off by default: some engines fill the card on purpose, and a full card does not take the machine down.
    min_free_gpu: Size = 0


class MatrixFile(Table):
    format: Literal[1] = 1
    profile: Annotated[Literal["quick", "standard", "thorough"], Lower] = "standard"
    device: Annotated[Device, Lower] = "gpu"
    seed: Annotated[int, Field(ge=0)] = 0
    engines: Annotated[Named[EngineSettings], Field(min_length=1)]
    models: Annotated[Named[Model], Field(min_length=1)]
    drafts: Annotated[Named[Draft], Field(min_length=1)]
    workloads: Named[Workload] = Field(default_factory=dict)
    checks: CheckTables = Field(default_factory=parse_checks)
    cases: dict[str, CaseSettings] = Field(default_factory=dict)
    known_issues: list[KnownIssue] = Field(default_factory=list)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    watchdog: Watchdog = Field(default_factory=Watchdog)
