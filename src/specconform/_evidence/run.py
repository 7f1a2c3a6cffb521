"""What a run stores about itself, its servers and the fate of each probe."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pydantic import Field

from specconform._evidence.scores import Scores
from specconform._evidence.traffic import Stored
from specconform._evidence.work import Work

if TYPE_CHECKING:
    from specconform._evidence.served import ServedReplies, ServedScores

FORMAT = 1
LIVE = "live"  # the check that a user's own tests are reported under
REGRESSION = "regression"  # the check that compares a whole run with the approved one
NOT_READ = "not read"  # begins the source of memory readings that a launcher could not take

FaultKind = Literal["boot", "crash", "stall", "watchdog", "request", "unsupported", "error"]
ChangeKind = Literal["reset", "restore", "sleep", "deep_sleep"]  # what a route does to a server's state

E = TypeVar("E", bound=Stored)
B = TypeVar("B", bound=Stored)


class Gpu(Stored):
    index: int
    uuid: str
    name: str
    memory: int | None = None  # None where the GPU shares the host's memory


class Hardware(Stored):
    cpu: str
    cores: int
    memory: int
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    node: str | None = None  # its name in a cluster


class Invocation(Stored):
    """The options that a resume needs again. Paths are absolute."""

    keyword: str = ""
    marker: str = ""
    shard: str | None = None
    test_paths: tuple[str, ...] = ()  # of the user's own tests
    against: str | None = None
    approved_run: str | None = None  # the id of the run that was at `against`


class Origin(Stored):
    """What a shell needs to start the run again."""

    folder: str
    variables: dict[str, str] = Field(default_factory=dict)
    secrets: tuple[str, ...] = ()  # the names of further variables, whose values are never stored
    path: tuple[str, ...] = ()  # the folders of programs that a default PATH lacks


class Manifest(Stored):
    format: int = FORMAT
    specconform: str
    started: str
    matrix_path: str
    matrix: dict[str, Any]
    hardware: Hardware
    seconds: float | None = None  # of wall time, over the commands that recorded it
    invocation: Invocation | None = None  # release 0.1.0 stored none
    origin: Origin | None = None  # likewise


class Selected(Stored):
    """One test that the run set out to judge."""

    case: str
    check: str
    workload: str | None = None
    concurrency: int | None = None

    @property
    def load(self) -> tuple[str, int]:
        return self.workload or "", self.concurrency or 1


class PromptSet(Stored):
    label: str
    model_written: bool
    digest: str
    random: bool = False
    left_out: str = ""  # how many rows of the user's own file, and why


class ServerSettings(Stored):
    """The settings that a running server reports."""

    version: str
    context: int
    max_sequences: int | None = None
    kv_tokens: int | None = None
    other: dict[str, str] = Field(default_factory=dict)


class Boot(Stored):
    command: tuple[str, ...]
    env: dict[str, str]
    log: str  # relative to the run folder
    gpus: tuple[str, ...] = ()
    image: str | None = None  # with its digest
    seconds: float | None = None  # None if it never became ready
    serving: float | None = None  # the seconds for which it had a request to work on


class ServerRecord(Stored):
    id: str
    fingerprint: str = ""  # of its program, image and local weights
    boots: tuple[Boot, ...] = ()
    settings: ServerSettings | None = None
    baseline: str | None = None  # the id of the server that this one is compared with
    prompt_sets: dict[str, PromptSet] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = Field(default_factory=dict)  # spent in each probe
    planned: dict[str, Work] = Field(default_factory=dict)  # what each was expected to send, if that was worked out
    shares: dict[str, float] = Field(default_factory=dict)  # by check, where a budget cut its samples: see `Sizes`
    hardware: Hardware | None = None  # if it is not the run's: a launcher's remote host, or a merged shard's
    forwarded: bool = False  # requests went through a port-forward, whose delays are in every timing


class Fault(Stored):
    """Why a probe ended early. Only `error` is the run's own fault."""

    kind: FaultKind
    message: str
    log_tail: str = ""
    request: str = ""  # the one that failed first, as a curl command
    traceback: str = ""  # of an exception in our own code
    failed: int = 1  # of the requests that were `sent` together
    sent: int = 1


class CpuUse(Stored):
    """How the cores that a server may use were spent while it was timed. All but `cores` are sums of seconds."""

    seconds: float = 0  # of wall time
    cores: float = 0  # by affinity, or by the cgroup's quota
    foreign: float = 0  # on processes that are neither the run nor its server
    idle: float = 0
    waited: float = 0  # by the busy threads of the server and the client, for a core
    stolen: float = 0  # from them, by the hypervisor
    processes: tuple[str, ...] = ()  # a few of the foreign ones

    def __add__(self, other: "CpuUse") -> "CpuUse":
        sums = ("seconds", "foreign", "idle", "waited", "stolen")
        return CpuUse(
            cores=max(self.cores, other.cores),
            processes=self.processes or other.processes,
            **{name: round(getattr(self, name) + getattr(other, name), 4) for name in sums},
        )


class Interference(Stored):
    """What else went on while requests were timed."""

    suspended: float = 0  # the seconds for which the run itself was stopped
    foreign_gpu_pids: tuple[str, ...] = ()
    gpu_error: str = ""  # why the GPU could not be watched
    cpu: CpuUse = Field(default_factory=CpuUse)

    def __add__(self, other: "Interference") -> "Interference":
        return Interference(
            suspended=round(self.suspended + other.suspended, 3),
            foreign_gpu_pids=tuple(sorted({*self.foreign_gpu_pids, *other.foreign_gpu_pids})),
            gpu_error=self.gpu_error or other.gpu_error,
            cpu=self.cpu + other.cpu,
        )


class Exercised(Stored):
    """What the requests of a probe covered."""

    routes: tuple[str, ...] = ()
    longest_prompt: int = 0  # tokens
    highest_concurrency: int = 0
    preemptions: int | None = None  # None if the engine does not count them
    sampling: bool = False
    thinking: bool = False

    def __add__(self, other: "Exercised") -> "Exercised":
        counted = [count for count in (self.preemptions, other.preemptions) if count is not None]
        return Exercised(
            routes=tuple(sorted({*self.routes, *other.routes})),
            longest_prompt=max(self.longest_prompt, other.longest_prompt),
            highest_concurrency=max(self.highest_concurrency, other.highest_concurrency),
            preemptions=sum(counted) if counted else None,
            sampling=self.sampling or other.sampling,
            thinking=self.thinking or other.thinking,
        )


def load_name(workload: str, concurrency: int) -> str:
    return f"{workload} at {concurrency}"


class Recording(Stored, Generic[E]):
    evidence: E | None = None
    fault: Fault | None = None
    finished: bool = False
    covers: tuple[str, ...] = ()  # the workloads that were sent; on a baseline, the cases that it repeated
    foreign_pids: tuple[str, ...] = ()  # other processes on the GPU meanwhile
    # By load, such as "chat at 8". It covers the requests whose timings were kept, whichever probe sent them.
    interference: dict[str, Interference] = Field(default_factory=dict)
    prompt_texts: dict[str, str] = Field(default_factory=dict)  # of the requests that it stores, by a digest of the ids
    exercised: Exercised | None = None

    @property
    def complete(self) -> E | None:
        """The evidence, if the probe ran to its end."""
        return self.evidence if self.finished else None


@dataclass(frozen=True)
class Arms(Generic[E, B]):
    """All that a check sees: one probe on the speculative server and on its baseline."""

    speculative: Recording[E]
    baseline: Recording[B]
    server: ServerRecord
    baseline_server: ServerRecord | None = None
    second_boot: Recording[E] | None = None
    rival: Recording[E] | None = None  # the same probe on the case that `versus` names
    noise_scores: Scores | None = None  # the baseline's, for a check that has too few tokens to measure its noise on
    served: "ServedReplies | None" = None  # a sample of the speculative server's replies to other checks
    served_scores: "Recording[ServedScores] | None" = None
