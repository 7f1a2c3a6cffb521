"""What each probe brings back."""

from pydantic import Field

from specconform._evidence.traffic import Reply, Stored, Traffic

# The ids of identity's own prompts start with these.
SHORT_PROMPT = "length-"
LONG_REPLY = "long-reply-"


class IdentityPrompt(Stored):
    text: str
    tokens: tuple[int, ...]
    rendered: str | None = None  # the text of `tokens`, if a chat template made them


Conversations = dict[str, IdentityPrompt]  # sample chats that differ in one word, as a server renders them


class Outputs(Stored):
    """The speculative server's greedy outputs: first one request at a time, then in batches."""

    prompts: dict[str, IdentityPrompt]
    phases: tuple[Traffic, ...]
    conversations: Conversations = Field(default_factory=dict)
    failed: tuple[Reply, ...] = ()  # these are not in `phases`
    failed_request: str = ""  # the first of them, as a curl command


class Position(Stored):
    """The baseline's view of one token, after the tokens before it."""

    top: tuple[tuple[int, float], ...]  # its best few (token, logprob), best first; empty if it gave none
    logprob: float  # of the token itself
    listed: bool = True  # if not, the token ranks below all that the engine lists, and `logprob` is an upper bound


class Excerpt(Stored):
    before: str
    baseline: str
    speculative: str


class Scored(Stored):
    prompt_id: str
    tokens: tuple[int, ...]
    positions: tuple[Position, ...]
    start: int = 0  # the index in `tokens` of the first position
    excerpts: dict[int, Excerpt] = Field(default_factory=dict)
    rechecks: dict[int, tuple[Position, ...]] = Field(default_factory=dict)  # a position again, computed in other ways


class Scores(Stored):
    reference: dict[str, Scored]  # the baseline's own output for each prompt, decoded alone
    repeats: tuple[Scored, ...]  # the same, computed in a batch or as a prompt
    outputs: tuple[Scored, ...]  # each speculative output that differs from the reference
    narrow: bool = False  # whether the server could not run a batch as wide as a verify step
    proposed: int = 0  # tokens that the baseline drafted; a true baseline drafts none
    conversations: Conversations = Field(default_factory=dict)


class ColdStart(Stored):
    workload: str
    cold: Traffic
    warm: tuple[Traffic, ...]


class AcceptanceSample(Stored):
    workload: str
    concurrency: int
    waves: tuple[Traffic, ...]


class Acceptance(Stored):
    samples: tuple[AcceptanceSample, ...]


class Rung(Stored):
    traffic: Traffic
    planned: int
    peak: int
    least_free: int
    tainted: bool = False  # the server died or stalled on this rung, so its figures are partial


class Ladder(Stored):
    workload: str
    source: str  # how memory was read
    idle: int
    rungs: tuple[Rung, ...]
    timeline: tuple[tuple[float, int], ...]  # (seconds since launch, bytes in use)
