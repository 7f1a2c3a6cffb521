"""Replies with an image or an adapter may part from the baseline's only at its near-ties."""

import pytest

from specconform._evidence.chat import ChatReply
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform.checks._shared.noise import Noise
from specconform.checks.streaming import inputs, questions
from specconform.checks.streaming.evidence import Answered, StreamPairs

QUIET = Noise({}, 0)  # a wide tolerance of 1 nat
ASKED = {
    "lora": questions.with_adapter(questions.open_questions(), "legal"),
    "image": questions.with_image(questions.open_questions()),
}


def drift(given, differing, regret, noise, *, logprobs=True):
    """So many replies say "A red door", which the baseline's "A red wall" leads by `regret`, if it lists it."""
    rivals = () if regret is None else ((" door", regret),)
    tokens = (ChatToken(text="A"), ChatToken(text=" red"), ChatToken(text=" wall", rivals=rivals)) if logprobs else ()
    door, wall = (ChatReply(content=f"A red {word}", finish="stop") for word in ("door", "wall"))
    ours = [Answered(question=q, command="", reply=door if n < differing else wall) for n, q in enumerate(ASKED[given])]
    theirs = [ChatExchange(asked=each, command="", reply=wall, tokens=tokens) for each in ASKED[given]]
    made, repeated = StreamPairs(comparisons=(), answers=ours), StreamPairs(comparisons=(), with_logprobs=theirs)
    return inputs.drift(made, repeated, noise, ())


@pytest.mark.parametrize("given", ASKED)
@pytest.mark.parametrize(
    ("differing", "regret", "noise", "wrong"),
    [
        (8, 0.9, QUIET, 0),
        (1, None, QUIET, 0),
        (2, 1.1, QUIET, 2),
        (8, 4.9, None, 0),
        (2, None, None, 0),
        (3, None, None, 3),
    ],
)
def test_the_limits_follow_the_noise_and_are_widest_without_it(given, differing, regret, noise, wrong):
    found = drift(given, differing, regret, noise)
    expected = [(f"wrong_reply.{given}", wrong)] if wrong else []
    assert ([(each.code, each.count) for each in found.violations], found.left_out) == (expected, [])


def test_without_logprobs_replies_that_differ_are_left_out():
    found = drift("lora", 8, None, QUIET, logprobs=False)
    assert (found.violations, len(found.left_out)) == ([], 1)
