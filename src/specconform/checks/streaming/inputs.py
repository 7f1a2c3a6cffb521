"""Other routes and inputs: the speculative server serves all that the baseline serves, and answers as it does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform.checks._shared.chat_parting import side_by_side
from specconform.checks._shared.violations import Violation
from specconform.checks.streaming import topics
from specconform.checks.streaming.differences import calls_of
from specconform.checks.streaming.evidence import Answered, StreamPair, StreamPairs

Replies = Mapping[str, ChatReply]  # the baseline's, by the question's key
T = TypeVar("T", StreamPair, Answered)

# A model is sure of a copy, so noise turns at most 1 in 10 into something else: 1 in 10,000 for so many.
FEWEST_GARBLED = 4
_GARBLED_SHARE = 0.75
# Of 8. Noise would have to change the baseline's first words and none of the other arm's: about 1 in 10,000.
_FEWEST_UNCHANGED = 6
_OPENING_CHARACTERS = 32


def by_topic(items: Sequence[T]) -> dict[str, list[T]]:
    grouped: dict[str, list[T]] = {}
    for item in items:
        grouped.setdefault(item.question.topic, []).append(item)
    return grouped


def for_the_baseline(made: StreamPairs) -> Iterator[ChatRequest]:
    """The requests whose replies may be wrong, unless the baseline's are the same."""
    for pairs in _garbled(made).values():
        yield from (pair.question for pair in pairs)
    for contrasts in _unchanged(made).values():
        yield from (each.question for contrast in contrasts for each in contrast)
    yield from (each.question for each in made.answers if each.reply.error)


def wrong_replies(made: StreamPairs, baseline: Replies) -> Iterator[Violation]:
    for topic, garbled in _garbled(made).items():
        wrong = [pair for pair in garbled if _repeated(baseline[pair.question.key], pair.words) == len(pair.words)]
        if len(wrong) >= FEWEST_GARBLED:
            question = wrong[0].question
            summary = (
                f"{topic}: the baseline repeats the words that it is asked to, and the speculative server does not"
            )
            lines = side_by_side(wrong[0].non_streaming[-1], baseline[question.key])
            code = f"wrong_reply.{topics.trigger(question)}"
            yield Violation(code, summary, lines, wrong[0].command, len(wrong), kind="wrong_reply", scope=topic)
    for topic, unchanged in _unchanged(made).items():
        if len(ignored := _changed_in(baseline, unchanged)) >= _FEWEST_UNCHANGED:
            first = ignored[0]
            summary = f"{topic}: the baseline's replies change with it, and the speculative server's do not"
            code = f"ignored_input.{topics.trigger(first.question)}"
            lines = side_by_side(first.reply, baseline[first.question.key])
            yield Violation(code, summary, lines, first.command, len(ignored), kind="ignored_input", scope=topic)


def without_effect(made: StreamPairs, baseline: Replies) -> Iterator[str]:
    for topic, unchanged in _unchanged(made).items():
        if len(_changed_in(baseline, unchanged)) < _FEWEST_UNCHANGED:
            yield f"the effect of {topic} (few of the baseline's replies show any)"


def _garbled(made: StreamPairs) -> dict[str, list[StreamPair]]:
    """By topic, where most replies lack most of the words that they were to repeat."""
    found = {}
    for topic, pairs in by_topic([each for each in made.comparisons if each.words]).items():
        answered = [pair for pair in pairs if not pair.non_streaming[-1].error]
        garbled = [pair for pair in answered if lacks_words(pair.non_streaming[-1], pair.words)]
        if len(garbled) >= max(FEWEST_GARBLED, _GARBLED_SHARE * len(pairs)):
            found[topic] = garbled
    return found


def lacks_words(reply: ChatReply, words: Sequence[str]) -> bool:
    return 2 * _repeated(reply, words) < len(words)


def _repeated(reply: ChatReply, words: Sequence[str]) -> int:
    text = (reply.content + calls_of(reply)).lower()
    return sum(word.lower() in text for word in words)


def _unchanged(made: StreamPairs) -> dict[str, list[tuple[Answered, Answered]]]:
    """By topic, where most replies are the same with its input and without."""
    answers, found = by_topic(made.answers), {}
    controls = answers.pop(topics.NO_INPUT, [])
    for topic, given in answers.items():
        contrasts = zip(given, controls, strict=True)
        same = [(one, other) for one, other in contrasts if "" != _text(one.reply) == _text(other.reply)]
        if len(same) >= _FEWEST_UNCHANGED:
            found[topic] = same
    return found


def _changed_in(baseline: Replies, contrasts: Sequence[tuple[Answered, Answered]]) -> list[Answered]:
    def opening(answered: Answered) -> str:
        return _text(baseline[answered.question.key])[:_OPENING_CHARACTERS]

    return [given for given, control in contrasts if "" != opening(given) != opening(control) != ""]


def _text(reply: ChatReply) -> str:
    return reply.reasoning + reply.content
