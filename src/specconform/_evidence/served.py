"""A sample of the replies that a server gave while it was timed or loaded, and the baseline's scores for them."""

from pydantic import Field

from specconform._evidence.batches import Sampling
from specconform._evidence.scores import Scored
from specconform._evidence.traffic import Stored

SERVED = "replies"  # the name of a server's sample in the run folder
SERVED_SCORES = "identity.replies"


class ServedReply(Stored):
    check: str  # whose probe sent it
    prompt_id: str
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    concurrency: int  # the requests that the server was given at once
    preempted: bool = False  # the server preempted requests of that load
    stalled_at: int | None = None  # if so, the tokens that came before this stream's longest pause
    ignore_eos: bool = False
    sampling: Sampling | None = None

    @property
    def temperature(self) -> float:
        return self.sampling.temperature if self.sampling else 0

    @property
    def stratum(self) -> tuple[int, int, int, bool, bool]:
        """A sample has a few replies of each. Lengths count by doublings."""
        lengths = (len(self.prompt) // 256).bit_length(), (len(self.tokens) // 512).bit_length()
        return *lengths, self.concurrency, self.preempted, self.temperature > 0


class ServedReplies(Stored):
    by_check: dict[str, tuple[ServedReply, ...]] = Field(default_factory=dict)

    @property
    def replies(self) -> list[ServedReply]:
        return [reply for own in self.by_check.values() for reply in own]


class ScoredReply(Stored):
    reply: ServedReply
    scored: Scored  # from `start`, and perhaps not to the end

    def __hash__(self) -> int:
        return hash((self.reply.prompt_id, self.reply.tokens))


class ServedScores(Stored):
    by_case: dict[str, tuple[ScoredReply, ...]] = Field(default_factory=dict)
    digests: dict[str, str] = Field(default_factory=dict)  # by case: of the sample that these were picked from
    controls: tuple[ScoredReply, ...] = ()  # the baseline's own replies to like traffic, if a reply looked wrong
