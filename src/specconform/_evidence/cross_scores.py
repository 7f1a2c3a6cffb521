"""Another server's greedy outputs, as a baseline scores them: those of the approved run, or of a reference model."""

from pydantic import Field

from specconform._evidence.probes import Conversations, IdentityPrompt, Scored
from specconform._evidence.traffic import Stored


class Written(Stored):
    """A server's own greedy outputs, with its logprobs."""

    prompts: dict[str, IdentityPrompt]
    outputs: dict[str, Scored]
    conversations: Conversations = Field(default_factory=dict)


class Quality(Stored):
    reference: Written
    scored: dict[str, Scored] = Field(default_factory=dict)  # empty on the reference model itself
    conversations: Conversations = Field(default_factory=dict)


class ApprovedOutputs(Stored):
    """Only those that this baseline did not write itself."""

    run_id: str
    scored: dict[str, Scored]
    rendered: dict[str, str]  # the text of the approved run's prompts, where it stored only their ids
