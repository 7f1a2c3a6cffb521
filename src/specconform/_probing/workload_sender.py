"""Sends a workload's prompts, as single requests or as conversations, and notes how much of each reply is thinking."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from specconform._evidence.traffic import TURN_MARK, Traffic, total
from specconform._probing import thinking, workloads
from specconform._probing.sampler import PromptSampler
from specconform._probing.session import Sent, Session
from specconform._probing.workloads import Prepared
from specconform._prompts import Prompt
from specconform.engines.client import Completion

# For a row with fewer turns than the workload. They are model-written, and fit any topic.
_FOLLOW_UPS = (
    "Go through that again in more detail.",
    "Give me an example that shows it.",
    "What could go wrong with that, and how would I notice?",
    "Is there another way to do it? Compare the two.",
    "Sum up what you have told me so far.",
)
MADE_UP = "the user's own later turns (rows with too few get model-written follow-ups)"


@dataclass(frozen=True)
class WorkloadSender:
    session: Session
    sampler: PromptSampler
    name: str
    default_limit: int

    @property
    def limit(self) -> int:
        return self.sampler.workload(self.name).output_tokens or self.default_limit

    def send(
        self,
        prompts: Sequence[Prompt],
        concurrency: int,
        *,
        seconds: float | None = None,
        run_on: bool = False,
        timed_as: str | None = None,
    ) -> Traffic:
        """With the replies' tokens. Conversations advance together, a turn at a time, and `seconds` cuts none short."""
        turns, done = self.sampler.workload(self.name).turns, list[Traffic]()
        made_up = any(len(prompt.later_turns) < turns - 1 for prompt in prompts)
        for turn in range(1, turns + 1):
            prepared = workloads.prepare(
                self.session, self.sampler, self.name, prompts, self.limit, run_on=run_on, seen_once=turn > 1
            )
            sent = self.session.send(
                [workloads.countable(self.session, each.request) for each in prepared],
                concurrency,
                seconds=seconds if turns == 1 else None,
                timed_as=timed_as,
            )
            opened = self.opened(prepared)
            done.append(self.recorded(prepared, sent, opened))
            if turn < turns:
                prompts = [continued(*each, turn) for each in zip(prompts, sent.completions, opened, strict=True)]
        traffic = joined(done)
        return traffic.model_copy(update={"left_out": traffic.left_out + (MADE_UP,) * made_up})

    def opened(self, prepared: Sequence[Prepared]) -> list[bool]:
        """Whether each prompt ends inside a think block."""
        examples = {json.dumps(each.template_kwargs): each for each in prepared}

        @functools.cache
        def is_open(key: str) -> bool:
            if not (example := examples[key]).template_kwargs:
                return example.template_kwargs is not None and self.session.thinking.opens
            return thinking.ends_in_block(self.session.client, example.request.prompt)

        return [is_open(json.dumps(each.template_kwargs)) for each in prepared]

    def recorded(self, prepared: Sequence[Prepared], sent: Sent, opened: Sequence[bool]) -> Traffic:
        """For requests that all succeeded."""
        count = self.session.thinking.tokens_in
        replies = tuple(
            reply.model_copy(update={"tokens": completion.tokens, "thinking": count(completion, opened=inside)})
            for reply, completion, inside in zip(sent.traffic.replies, sent.completions, opened, strict=False)
        )
        cached = _sum([each.cached for each in sent.completions]) if sent.cached is None else sent.cached
        left_out = tuple(dict.fromkeys(note for each in prepared[: len(replies)] for note in each.left_out))
        return sent.traffic.model_copy(update={"replies": replies, "cached": cached, "left_out": left_out})


def continued(prompt: Prompt, reply: Completion, opened: bool, turn: int) -> Prompt:
    """As a client does, it sends back the answer without the thinking, and the template renders it all again."""
    answer = reply.text if reply.reasoning else thinking.split(reply.text, opened=opened)[1]
    answer = answer.strip() or (reply.reasoning or reply.text).strip()  # if it ended inside the thinking
    asked = (
        prompt.later_turns[turn - 1] if turn <= len(prompt.later_turns) else _FOLLOW_UPS[(turn - 1) % len(_FOLLOW_UPS)]
    )
    prompt = replace(prompt, id=f"{prompt.id.partition(TURN_MARK)[0]}{TURN_MARK}{turn + 1}")
    if prompt.text is not None:
        return replace(prompt, text=f"{prompt.text}{reply.text}\n\n{asked}\n")
    added = {"role": "assistant", "content": answer or "..."}, {"role": "user", "content": asked}
    return replace(prompt, messages=(*prompt.messages, *added))


def joined(parts: Sequence[Traffic]) -> Traffic:
    if len(parts) == 1:
        return parts[0]
    gaps: Counter[int] = Counter()
    for part in parts:
        gaps.update(part.gaps)
    summed = {
        "replies": tuple(reply for part in parts for reply in part.replies),
        "drafts": total(part.drafts for part in parts),
        "preemptions": _sum([part.preemptions for part in parts]),
        "cached": _sum([part.cached for part in parts]),
        "gaps": dict(gaps),
        "client_lag": sum(part.client_lag * part.seconds for part in parts) / sum(part.seconds for part in parts),
        "suspended": sum(part.suspended for part in parts),
        "left_out": tuple(dict.fromkeys(note for part in parts for note in part.left_out)),
    }
    return parts[0].model_copy(update=summed)


def _sum(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
