"""Replies with an image or an adapter may part from the baseline's only at its near-ties."""

import pytest

from specconform._evidence.chat import ChatReply
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks._shared.noise import Noise
from specconform.checks.streaming import drift, questions
from specconform.checks.streaming.evidence import Answered, StreamPairs

QUIET = Noise({}, 0)  # a wide tolerance of 1 nat
ASKED = {
    "lora": questions.with_adapter(questions.open_questions(), "legal"),
    "image": questions.with_image(questions.open_questions()),
}


def judged(given, differing, regret, noise, *, logprobs=True, answered=8, adapters=("legal",), drafts=None):
    """So many replies say "A red door", which the baseline's "A red wall" leads by `regret`, if it lists it."""
    rivals = () if regret is None else ((" door", regret),)
    tokens = (ChatToken(text="A"), ChatToken(text=" red"), ChatToken(text=" wall", rivals=rivals)) if logprobs else ()
    door, wall = (ChatReply(content=f"A red {word}", finish="stop", drafts=drafts) for word in ("door", "wall"))
    ours = [Answered(question=q, command="", reply=door if n < differing else wall) for n, q in enumerate(ASKED[given])]
    theirs = [ChatExchange(asked=each, command="", reply=wall, tokens=tokens) for each in ASKED[given]]
    made, repeated = (
        StreamPairs(comparisons=(), answers=ours),
        StreamPairs(comparisons=(), with_logprobs=theirs[:answered], adapters=adapters),
    )
    return drift.judge(made, repeated, noise, ())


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
    found = judged(given, differing, regret, noise)
    expected = [(f"wrong_reply.{given}", wrong)] if wrong else []
    assert ([(each.code, each.count) for each in found.violations], found.left_out) == (expected, [])


@pytest.mark.parametrize(
    ("differing", "given"), [(8, {"logprobs": False}), (8, {"adapters": ()}), (0, {"drafts": SpecDecodeCounts()})]
)
def test_what_could_not_be_compared_is_left_out(differing, given):
    found = judged("lora", differing, None, QUIET, **given)
    assert (found.violations, len(found.left_out), found.unclear) == ([], 1, None)


@pytest.mark.parametrize(("answered", "unclear"), [(3, True), (4, False)])
def test_a_pass_needs_half_of_the_baselines_answers(answered, unclear):
    assert bool(judged("image", 0, None, QUIET, answered=answered).unclear) == unclear
