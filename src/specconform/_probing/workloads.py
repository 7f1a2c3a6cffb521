"""A workload's requests as the operator's clients send them: with their settings and their token limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specconform._evidence.batches import Sampling
from specconform._matrix.request import flattened
from specconform._matrix.schema import Workload
from specconform._probing import encoding
from specconform._probing.sampler import PromptSampler, settings_of
from specconform._probing.session import Session
from specconform._prompts import Prompt
from specconform.engines.client import CompletionRequest

TEMPLATE_KWARGS = "chat_template_kwargs"
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
# A request in token ids does with these just what the chat route does.
_IN_TOKEN_IDS = (*_SAMPLING, "seed", "logit_bias", "stop", "ignore_eos", "max_tokens", TEMPLATE_KWARGS)
_NO_SEED = -1  # a seed would put the request on a slower sampler than unseeded traffic gets

CUT = "the middle of the longest prompts (they exceed max_prompt_tokens or the context)"
_LOWERED = "the longest token limits (they exceed the context)"


@dataclass(frozen=True)
class Prepared:
    request: CompletionRequest
    template_kwargs: Mapping[str, Any] | None  # None for raw text, which no template renders
    left_out: tuple[str, ...] = ()  # what of the row or its settings it lacks, each as "what (why)"


def requests(
    session: Session, sampler: PromptSampler, name: str, prompts: Sequence[Prompt], limit: int, *, run_on: bool = False
) -> list[CompletionRequest]:
    """Streamed, for `Session.attempt`. `limit` is for those to which the workload and their row give none.

    With `run_on`, such a reply runs to the limit, so that each is the same work.
    """
    return [each.request for each in prepare(session, sampler, name, prompts, limit, run_on=run_on)]


def prepare(
    session: Session,
    sampler: PromptSampler,
    name: str,
    prompts: Sequence[Prompt],
    limit: int,
    *,
    run_on: bool = False,
    seen_once: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> list[Prepared]:
    """With `seen_once`, another server's prompts may have the same ids and other texts. `overrides` are settings."""
    workload, context = sampler.workload(name), session.settings.context
    # Word cycles that are mixed in stay greedy, so that every method drafts on them.
    own_settings = (_settings(workload, prompt) if prompt.id.startswith(f"{name}/") else {} for prompt in prompts)
    settings = [_overlaid(each, overrides or {}) for each in own_settings]
    templates = [each.get(TEMPLATE_KWARGS, {}) for each in settings]
    encoding.require_room(session, workload.input_tokens, limit)
    encoded = encoding.encode(session, prompts, templates, keep=not seen_once)
    model: list[str] = []  # asked for only if a request needs it

    def prepared(prompt: Prompt, own: dict[str, Any], tokens: list[int] | None) -> Prepared:
        unrendered, kwargs = tokens is None, own.get(TEMPLATE_KWARGS, {})
        tokens = encoding.encode_plainly(session, [prompt])[0] if tokens is None else tokens
        tokens = encoding.at_input_length(session, sampler, name, prompt, tokens)
        wanted = own.get("max_tokens", limit)
        # A row's limit is as a rule far above its reply, so it gives way before the prompt does.
        room = encoding.room(context, min(wanted, limit))
        fitted = encoding.shorten(tokens, min(room, workload.max_prompt_tokens or room))
        max_tokens = min(wanted, encoding.room(context, len(fitted)))
        left_out = [CUT] * (len(fitted) < len(tokens)) + [_LOWERED] * (max_tokens < wanted)
        runs_on = run_on and ("max_tokens" not in own or workload.shaped)
        request = _in_token_ids(CompletionRequest(prompt.id, fitted, max_tokens, True, runs_on), own)
        is_chat = bool(prompt.messages) and session.chat and not workload.random
        beyond = [*(key for key in own if key not in _IN_TOKEN_IDS), *[TEMPLATE_KWARGS] * unrendered]
        beyond += ["images"] * prompt.has_media
        if beyond and (workload.input_tokens or CUT in left_out):
            left_out += [f"{key} (a prompt that is cut or lengthened goes as token ids)" for key in beyond]
        elif beyond:
            model[:] = model or [session.client.control.json("/v1/models")["data"][0]["id"]]
            body = {"model": model[0], "temperature": 0} | own | {"max_tokens": max_tokens} | _input(prompt, is_chat)
            request = CompletionRequest(prompt.id, fitted, max_tokens, stream=True, openai=body)
        return Prepared(request, kwargs if is_chat else None, tuple(left_out))

    return list(map(prepared, prompts, settings, encoded))


def countable(session: Session, request: CompletionRequest) -> CompletionRequest:
    """Where its drafts matter more than its first token's time."""
    uncounted = request.openai is not None and not session.client._counts_openai_streams(session.settings)
    return replace(request, stream=False) if uncounted else request


def _settings(workload: Workload, row: Prompt) -> dict[str, Any]:
    return _overlaid(flattened(workload.request), settings_of(row) if workload.row_settings else {})


def _overlaid(settings: Mapping[str, Any], winning: Mapping[str, Any]) -> dict[str, Any]:
    kwargs = {**settings.get(TEMPLATE_KWARGS, {}), **winning.get(TEMPLATE_KWARGS, {})}
    others = {key: value for key, value in {**settings, **winning}.items() if key != TEMPLATE_KWARGS}
    return others | ({TEMPLATE_KWARGS: kwargs} if kwargs else {})


def _in_token_ids(request: CompletionRequest, settings: Mapping[str, Any]) -> CompletionRequest:
    chosen: dict[str, Any] = {key: settings[key] for key in _SAMPLING if key in settings} | {
        "top_k": max(0, settings.get("top_k", 0)),
        "bias": tuple((int(token), bias) for token, bias in settings.get("logit_bias", {}).items()),
    }
    neutral = Sampling(**chosen) == Sampling()
    chosen |= {"seed": settings.get("seed", _NO_SEED), "needs_seed": "seed" in settings}
    stop = settings.get("stop", ())
    return replace(
        request,
        sampling=None if neutral else Sampling(**chosen),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        ignore_eos=settings.get("ignore_eos", request.ignore_eos),
    )


def _input(prompt: Prompt, is_chat: bool) -> dict[str, Any]:
    if not is_chat:
        return {"prompt": encoding.text_of(prompt)}
    return {"messages": list(prompt.messages)} | ({"tools": list(prompt.tools)} if prompt.tools else {})


def is_plain(sampler: PromptSampler, name: str) -> bool:
    """Whether its requests are single, greedy ones in token ids, like those of every other check."""
    workload = sampler.workload(name)
    has_keys = workload.request or workload.row_settings or workload.turns > 1
    return not has_keys and not any(row.has_media for row in sampler.pool(name).prompts)


def unsent(sampler: PromptSampler, name: str) -> Iterator[str]:
    """What the rows of the user's own file hold, and the workload does not send; each as "what (why)"."""
    workload = sampler.workload(name)
    rows = sampler.pool(name).prompts if workload.path else ()
    if not workload.row_settings and (keys := sorted({key for row in rows for key in settings_of(row)})):
        yield f"the rows' own {', '.join(keys)} (not sent; set row_settings = true)"
    if any(row.settings.get(key, 1) != 1 for row in rows for key in ("n", "best_of")):
        yield "the rows' own n and best_of (each request asks for one reply)"
    if workload.turns == 1 and any(row.later_turns for row in rows):
        yield "the rows' later turns (not sent; set turns)"
