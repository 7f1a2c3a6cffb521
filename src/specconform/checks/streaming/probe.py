"""Sends each request with and without streaming. The baseline repeats those whose two replies differ."""

from collections.abc import Iterator, Sequence

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks.streaming.evidence import StreamPair, StreamPairs
from specconform.checks.streaming.judge import Differences, differences, standing
from specconform.checks.streaming.settings import COMPLETION_VARIANTS, PROMPT_SALT, VARIANTS_PER_OFFSET

# Characters of two, three and four bytes, which most vocabularies spread over several tokens.
_MULTI_BYTE = ("café", "東京", "🙂", "naïve", "🚀", "Ωμέγα")
_CYCLE_TOKENS = 24
_ANSWER_TOKENS = 64
_MOST_CONFIRMED = 3  # for each topic


def record(session: Session, job: Job) -> Iterator[StreamPairs]:
    comparisons: list[StreamPair] = []
    left_out = [] if session.chat else ["chat and tool calls, as the model has chat = false"]
    with chatting(session) as chat:
        for questions, first in _topics(chat, job, templated=session.chat):
            if lack := _lack(questions[0], first):
                left_out.append(f"{questions[0].topic}, as {lack}")
                continue
            confirmed: list[Differences] = []
            for question in questions:
                comparisons.append(_compare(chat, question, confirmed, first if question is questions[0] else None))
                if standing(comparisons[-1]) == "different":
                    confirmed.append(differences(comparisons[-1]))
                if first.error or len(confirmed) == _MOST_CONFIRMED:
                    break
    yield StreamPairs(comparisons=tuple(comparisons), left_out=tuple(left_out))


def repeat(session: Session, earlier: Sequence[tuple[Job, StreamPairs]]) -> Iterator[StreamPairs]:
    different = [each for _, made in earlier for each in made.comparisons if standing(each) == "different"]
    questions = {each.question.model_dump_json(): each.question for each in different}
    known = [differences(each) for each in different]
    with chatting(session) as chat:
        comparisons = [_compare(chat, question, known, None) for question in questions.values()]
    yield StreamPairs(comparisons=tuple(comparisons))


def _topics(chat: Chat, job: Job, *, templated: bool) -> Iterator[tuple[list[ChatRequest], ChatReply]]:
    """The requests of each topic, and the non-streaming reply to its first."""
    # Each variant has one word more in front than the last, which moves all that follows through the accepted runs.
    words = copy_prompts.words(job, PROMPT_SALT, job.sizes.of(VARIANTS_PER_OFFSET) * (job.case.k + 1))
    variants = [[*words[:number], *_MULTI_BYTE] for number in range(len(words))]
    yield chat.first_of_topic([_completion(parts) for parts in variants[: job.sizes.of(COMPLETION_VARIANTS)]], job)
    if not templated:
        return
    yield chat.first_of_topic([_chat(parts) for parts in variants], job)
    # Left to the model, a call has to be found by the parser, and with two the end of one can meet the next in a chunk.
    questions, first = chat.first_of_topic([_tool_calls(parts, 2, "auto") for parts in variants], job)
    if first.error:
        questions, first = chat.first_of_topic([_tool_calls(parts, 1, "auto") for parts in variants], job)
    if not first.tool_calls:
        questions, first = chat.first_of_topic([_tool_calls(parts, 1, "required") for parts in variants], job)
    yield questions, first


def _lack(question: ChatRequest, answer: ChatReply) -> str | None:
    if answer.refused or (answer.error and "tools" in question.body):
        return f"the server refuses: {answer.error}"
    return "the server made none" if "tools" in question.body and not answer.tool_calls else None


def _compare(chat: Chat, question: ChatRequest, known: Sequence[Differences], first: ChatReply | None) -> StreamPair:
    """Until it is settled, or shows a difference that is known already."""
    non_streaming: tuple[ChatReply, ...] = (first or chat.ask(question),)
    streamed: tuple[ChatReply, ...] = (chat.ask(question, stream=True),)
    command = chat.command(question, stream=True)
    while True:
        comparison = StreamPair(question=question, command=command, non_streaming=non_streaming, streamed=streamed)
        if standing(comparison) != "open" or differences(comparison) in known:
            return comparison
        # The order changes, so that a server whose state alternates cannot keep step with it.
        order = (True, False) if len(non_streaming) % 2 else (False, True)
        replies = {stream: chat.ask(question, stream=stream) for stream in order}
        non_streaming, streamed = (*non_streaming, replies[False]), (*streamed, replies[True])


def _completion(parts: list[str]) -> ChatRequest:
    body = {"prompt": copy_prompts.cycle(parts), "max_tokens": _CYCLE_TOKENS + len(parts)}
    return ChatRequest(topic="completions", body=body)


def _chat(parts: list[str]) -> ChatRequest:
    body = {"messages": copy_prompts.conversation(" ".join(parts)), "max_tokens": _ANSWER_TOKENS + len(parts)}
    return ChatRequest(topic="chat", body=body)


def _tool_calls(parts: list[str], calls: int, choice: str) -> ChatRequest:
    notes = [{"text": " ".join(parts[:-3]), "tags": parts[-3:-2]}, {"text": parts[-2], "tags": parts[-1:]}]
    schema = copy_prompts.object_of(text={"type": "string"}, tags={"type": "array", "items": {"type": "string"}})
    options = {"tool_choice": choice, "max_tokens": calls * _ANSWER_TOKENS + len(parts)}
    return ChatRequest(topic="tool calls", body=copy_prompts.tool_request(schema, *notes[:calls]) | options)
