"""A reference model's greedy outputs, and how a quant scores them."""

from pydantic import Field

from specconform._evidence.scores import Conversations, GreedyOutputs, Scored
from specconform._evidence.traffic import Stored


class Quality(Stored):
    reference: GreedyOutputs
    scored: dict[str, Scored] = Field(default_factory=dict)  # empty on the reference model itself
    conversations: Conversations = Field(default_factory=dict)
