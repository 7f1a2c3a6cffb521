"""The public base class for a check in another package."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, ClassVar, cast

from specconform._base.errors import SetupError
from specconform._evidence.run import LIVE, Arms
from specconform._evidence.verdict import Finding, Outcome
from specconform._matrix.checks import Checks, CheckSettings, Rank
from specconform._probing import user_code
from specconform._probing.job import Job
from specconform._probing.server import Server
from specconform._probing.session import Session
from specconform._probing.user_code import Pair, UserData
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.spec import CheckSpec

_RANK = Rank(report=900, probe=115, severity=900)


class Check(ABC):
    """Register a subclass in the entry-point group `specconform.checks`, under the name that the check is to have."""

    codes: ClassVar[tuple[str, ...]]  # of the findings that `judge` can yield, worst first
    Settings: ClassVar[type[CheckSettings]] = CheckSettings

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def record(self, server: Server) -> object:
        """Called on each arm. Returns plain data, which the run stores."""

    @abstractmethod
    def judge(self, pair: Pair[Any]) -> Iterable[Finding]:
        """Yields what is wrong. It must read nothing but `pair` and the settings, since a replay has no server."""

    @classmethod
    def _definition(cls, name: str) -> CheckSpec[UserData, UserData]:
        codes = getattr(cls, "codes", None)
        taken = name in (LIVE, "server", "paired") or hasattr(Checks, name)
        if inspect.isabstract(cls) or not codes or isinstance(codes, str) or taken:
            raise SetupError(f"the check {name} needs a free name, `record`, `judge`, and `codes` as a tuple of text")
        if not (isinstance(cls.Settings, type) and issubclass(cls.Settings, CheckSettings)) or any(
            field.is_required() for field in cls.Settings.model_fields.values()
        ):
            raise SetupError(f"the Settings of the check {name} must subclass CheckSettings, and all have defaults")
        if not set(cls.Settings.traffic_keys) <= cls.Settings.model_fields.keys():
            raise SetupError(f"the traffic_keys of the check {name} must be a tuple of fields of its Settings")

        def record(session: Session, job: Job, server_id: str) -> object:
            settings = job.case.checks.of(name)
            return user_code.call(
                lambda server: cls(settings).record(server), f"{cls.__name__}.record", server_id, session
            )

        def probe(session: Session, job: Job) -> Iterator[UserData]:
            yield UserData(data=record(session, job, job.case.id))

        def baseline_probe(session: Session, earlier: Sequence[tuple[Job, UserData]]) -> Iterator[UserData]:
            keys = {job.case.id: job.case.checks.of(name).model_dump_json() for job, _ in earlier}
            distinct = {keys[job.case.id]: job for job, _ in earlier}
            data = {key: record(session, job, f"{job.case.group}-baseline") for key, job in distinct.items()}
            yield UserData(data={case: data[key] for case, key in keys.items()})

        return CheckSpec(
            name=name,
            rank=_RANK,
            codes=tuple(codes),
            settings=cls.Settings,
            evidence=UserData,
            baseline_evidence=UserData,
            probe=probe,
            baseline_probe=baseline_probe,
            workloads=lambda _: (),
            judge=lambda arms, case, _: _judge(cls, case.checks.of(name), arms),
            shows_speculation=False,
        )


def _yielded(judged: Any) -> Generator[Any, None, None]:
    """Also what a `judge` returns in place of yielding it, which would otherwise be lost."""
    if isinstance(judged, Finding | str) or not isinstance(judged, Iterable):
        yield judged
    elif returned := (yield from cast("Generator[Any, None, object]", judged)):
        yield returned


def _judge(kind: type[Check], settings: CheckSettings, arms: Arms[UserData, UserData]) -> Judgement:
    ours, theirs, name = arms.speculative.complete, arms.baseline.complete, f"{kind.__name__}.judge"
    if ours is None:
        return cut_short(arms.speculative)
    if theirs is None or arms.server.id not in theirs.data:
        return no_baseline(arms.baseline)
    pair = copy.deepcopy(Pair(ours.data, theirs.data[arms.server.id]))
    if problem := user_code.lacks_data(f"{kind.__name__}.record", pair):
        return Judgement("error", problem)
    try:
        findings = list(_yielded(kind(settings).judge(pair)))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit(0) must not end the run as a success
        return Judgement("error", user_code.mistake(name, error))
    for each in findings:
        if not isinstance(each, Finding) or each.code not in kind.codes or each.known_issue:
            return Judgement("error", f"{name} must yield a Finding with one of its codes, and gave {each!r}")
    findings.sort(key=lambda finding: kind.codes.index(finding.code))
    red = "; ".join(finding.summary for finding in findings if finding.is_red)
    verdict: Outcome = "fail" if any(finding.is_red for finding in findings) else "pass"
    return Judgement(verdict, red or "it found nothing wrong", findings=tuple(findings))
