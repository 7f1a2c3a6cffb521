"""However a reply ends, its text, ids, finish reason and usage agree with each other and with the request.

Nothing here depends on which tokens the model picked, so a near-tie that flips cannot fail it.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from specconform._base.wording import plural
from specconform._evidence.run import Arms
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Arm, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, unproven
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import Violation, baseline_excuses, conclude, quoted
from specconform.checks.stopping.evidence import Ending, Endings, Place, StopAttempt, StopAttempts, StopRequest

CODES = (
    *with_triggers("lost_text", "token_limit", "early_stop"),
    *with_triggers("extra_text", "end_token", "stop_string", "token_limit"),
    "wrong_text",
    "wrong_text.several_stop_strings",
    "request_failed.context_edge",
    "lost_text.context_edge",
    "wrong_finish_reason",
    "extra_ids.stop_string",
    "wrong_usage",
    "wrong_usage.past_stop",
)
Faults = dict[str, str]  # what is wrong, by kind

_CODE_BY_KIND = {
    "lost_at_limit": "lost_text.token_limit",
    "lost_at_edge": "lost_text.context_edge",
    "ended_early": "lost_text.early_stop",
    "missed_stop": "extra_text.stop_string",
    "past_end_token": "extra_text.end_token",
    "past_limit": "extra_text.token_limit",
    "ids_past_stop": "extra_ids.stop_string",
    "usage_past_stop": "wrong_usage.past_stop",
    "wrong_usage": "wrong_usage",
    "wrong_finish": "wrong_finish_reason",
    "wrong_text": "wrong_text",
    "failed_at_edge": "request_failed.context_edge",
}


def ends_where_asked(arms: Arms[StopAttempts, Endings]) -> Judgement:
    if (tried := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    if (repeated := arms.baseline.complete) is None:
        return no_baseline(arms.baseline)
    pairs = sorted(_pairs(tried, repeated, arms.server.id), key=lambda pair: (pair[0].batched, size_of(pair[0])))
    ours = Counter(kind for attempt, _ in pairs for kind in faults_in(attempt.ask, attempt.ending, tried.end_token))
    theirs = Counter(kind for attempt, ending in pairs for kind in faults_in(attempt.ask, ending, tried.end_token))
    excused = {kind for kind in theirs if baseline_excuses(ours[kind], len(pairs), theirs[kind], len(pairs))}
    violations = [each for pair in pairs for each in _violations(*pair, tried.end_token, excused)]
    left_out = list(tried.left_out)
    edge = [attempt for attempt in tried.attempts if attempt.ask.place == "edge"]
    if edge and (reason := unproven(_drafts(tried, "edge"))):
        left_out.append(f"the context edge, where {reason}")
    drafts = _drafts(tried, "short")
    passed = f"{plural(len(pairs), 'request')} ended where they should"
    violations = [replace(each, of=len(edge if each.code.endswith(".context_edge") else pairs)) for each in violations]
    metrics: Metrics = {"requests": len(pairs), "requests_at_edge": len(edge)}
    smallest = f"a fault at one offset of a run, or in {detectable_rate(len(pairs))} endings"
    return conclude(CODES, violations, drafts, passed, metrics, smallest, left_out=left_out)


def on_shared_requests(
    arms: Arms[StopAttempts, Endings], other: Arms[StopAttempts, Endings]
) -> Counter[tuple[str, Arm]]:
    """How often each fault shows on the requests that another run sent too.

    The search sends many requests around each fault that it meets, so counts over all of them cannot be compared.
    """
    tried, repeated, others = arms.speculative.complete, arms.baseline.complete, other.speculative.complete
    counts = Counter[tuple[str, Arm]]()
    if tried and repeated and others:
        shared = {attempt.ask for attempt in others.attempts}
        for attempt, baseline in _pairs(tried, repeated, arms.server.id):
            if attempt.ask in shared:
                violations = _violations(attempt, baseline, tried.end_token, ())
                counts.update((violation.code, "speculative") for violation in violations if not violation.in_baseline)
                kinds = faults_in(attempt.ask, baseline, tried.end_token)
                counts.update((_code(kind, attempt.ask, baseline), "both") for kind in kinds)
    return counts


def _pairs(tried: StopAttempts, repeated: Endings, case_id: str) -> Iterator[tuple[StopAttempt, Ending]]:
    for attempt, baseline in zip(tried.attempts, repeated.by_case[case_id], strict=True):
        yield attempt, baseline or attempt.ending


def is_plainly_right(attempt: StopAttempt, end_token: int | None) -> bool:
    """Whether the reply has no fault, and only one way to end fits it. No baseline could then show more."""
    ask, ending = attempt.ask, attempt.ending
    if end_token is None or faults_in(ask, ending, end_token):
        return False
    if ending.tokens[-1:] == (end_token,) or _stop_at(ask, ending):
        return ending.finish == "stop"
    return ending.finish == "length" and len(ending.tokens) == ask.limit and not _ends_unseen(ending)


def _drafts(tried: StopAttempts, place: Place) -> SpecDecodeCounts | None:
    return tried.drafts.get(place) or total(each.ending.drafts for each in tried.attempts if each.ask.place == place)


def faults_in(ask: StopRequest, ending: Ending, end_token: int | None) -> Faults:
    """What one reply shows by itself."""
    if ending.error:
        return {"failed_at_edge": f"a request at the context edge failed: {ending.error}"}
    ids, in_ascii = len(ending.tokens), "".join([ending.text, *ending.pieces]).isascii()
    if end_token in ending.tokens[:-1]:
        return {"past_end_token": f"{plural(ids - 1 - ending.tokens.index(end_token), 'id')} after the end token"}
    if not in_ascii and ask.stream and ids < ending.count:  # a stream may drop the id of a part of a character
        return {"past_limit": f"{ending.count} tokens at a limit of {ask.limit}"} if ending.count > ask.limit else {}
    stop_at = _stop_at(ask, ending)
    if ask.place == "short" and ending.finish == "length" and ids < ask.limit and not stop_at:
        return {"lost_at_limit": f"text lost at the token limit: {ids} of {ask.limit} tokens came"}
    faults = _text_faults(ask, ending, stop_at, end_token)
    if ids > ask.limit:
        faults["past_limit"] = f"{ids} tokens at a limit of {ask.limit}"
    if ending.count > ids and (stop_at or ending.finish == "stop"):
        faults["usage_past_stop"] = f"usage counts past a stop: {ending.count} tokens for {plural(ids, 'id')}"
    elif ending.count > ids and ask.place == "edge":
        faults["lost_at_edge"] = f"text lost at the context edge: {ids} of the {ending.count} tokens counted came"
    elif ending.count != ids:
        faults["wrong_usage"] = f"usage counts {plural(ending.count, 'token')} for {plural(ids, 'id')}"
    return faults


def _stop_at(ask: StopRequest, ending: Ending) -> int | None:
    """How many tokens it takes to complete a stop string."""
    text = ""
    for count, piece in enumerate(ending.pieces[: len(ending.pieces) - _ends_unseen(ending)], start=1):
        text += piece
        if any(stop in text for stop in ask.stop):
            return count
    return None


def _ends_unseen(ending: Ending) -> bool:
    """Whether the last token is a marker such as <|end|>, which has no place in the text."""
    return bool(ending.pieces) and ending.pieces[-1].startswith("<") and ending.pieces[-1].endswith(">")


def _text_faults(ask: StopRequest, ending: Ending, stop_at: int | None, end_token: int | None) -> Faults:
    faults: Faults = {}
    said = "".join(ending.pieces[:stop_at])
    if stop_at:
        # One token can complete several stop strings, and engines differ on which of them counts.
        right = [said[: said.index(stop)] for stop in ask.stop if stop in said]
    else:
        ended = ending.finish == "stop" or _ends_unseen(ending) or ending.tokens[-1:] == (end_token,)
        right = [said, *(["".join(ending.pieces[:-1])] if ended else [])]
    # The text of a token that is part of a character cannot be known by itself.
    text, allowed = _ascii(ending.text), [_ascii(each) for each in right]
    if not stop_at and _ends_unseen(ending):  # a marker such as </think> is text after all, and may hold a stop string
        allowed += [_ascii(said[: said.index(stop)]) for stop in ask.stop if stop in said]
    if text not in allowed or (_is_spelled(ending) and "\ufffd" in ending.text[:-1]):
        if stop_at and text.startswith(allowed[0]) and text not in allowed:
            faults["missed_stop"] = f"text goes on past a stop string: {quoted(ending.text)}, not {quoted(right[0])}"
        elif not ending.text.endswith("\ufffd"):  # the reply ends inside a character
            faults["wrong_text"] = f"the text is {quoted(ending.text)} where the ids spell {quoted(right[0])}"
    elif stop_at and stop_at < len(ending.tokens):
        extra = plural(len(ending.tokens) - stop_at, "id")
        faults["ids_past_stop"] = f"{extra} after the stop string that ends the text"
    if stop_at and stop_at < ask.limit and ask.place == "short" and ending.finish != "stop" and text in allowed:
        faults["wrong_finish"] = f"a stop string ended the reply, but the finish reason is {ending.finish}"
    return faults


def _is_spelled(ending: Ending) -> bool:
    """Whether no token is a part of a character, so that the text has no reason to hold an invalid one."""
    return all(piece and piece.isascii() for piece in ending.pieces)


def _ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode()


def _against_baseline(ask: StopRequest, ending: Ending, baseline: Ending) -> Faults:
    """What shows only beside a baseline that picked the same tokens."""
    got, wanted = len(ending.tokens), len(baseline.tokens)
    lengths = f"{plural(got, 'token')} where the baseline gives {wanted}"
    if got < wanted:
        if ask.place == "edge" and ending.finish == "length":
            return {"lost_at_edge": f"text lost at the context edge: {lengths}"}
        return {"ended_early": f"the reply ends early: {lengths}"}
    if got > wanted:
        return {"past_end_token": f"the reply goes on past its end: {lengths}"} if baseline.finish == "stop" else {}
    if ending.finish != baseline.finish:
        return {"wrong_finish": f"the finish reason is {ending.finish} where the baseline gives {baseline.finish}"}
    return {}


def _violations(
    attempt: StopAttempt, baseline: Ending, end_token: int | None, excused: Collection[str]
) -> Iterator[Violation]:
    ask, ending = attempt.ask, attempt.ending
    faults, baselines = faults_in(ask, ending, end_token), faults_in(ask, baseline, end_token)
    parted = shared_prefix(ending.tokens, baseline.tokens) < min(len(ending.tokens), len(baseline.tokens))
    if parted or ending.error:
        own = faults.keys() & (excused if parted else baselines)
    else:
        # The same kind at another size is not the same fault: one too many must not excuse four too many.
        own = {kind for kind, what in faults.items() if baselines.get(kind) == what}
    if not parted and not ending.error and faults.keys() == own and baselines.keys() == own:
        faults |= _against_baseline(ask, ending, baseline)
    beside = " (sent beside other requests)" if attempt.batched else ""
    replies = (f"speculative: {_described(ending)}{beside}", f"baseline:    {_described(baseline)}")
    for kind, what in faults.items():
        yield Violation(_code(kind, ask, ending), what, replies, attempt.command, kind=kind, in_baseline=kind in own)


def _code(kind: str, ask: StopRequest, ending: Ending) -> str:
    several = kind in ("missed_stop", "wrong_text") and len(ask.stop) > 1 and _obeys_another(ask, ending)
    return "wrong_text.several_stop_strings" if several else _CODE_BY_KIND[kind]


def _obeys_another(ask: StopRequest, ending: Ending) -> bool:
    """Whether the text was cut at a stop string, only not at the first that came."""
    said = _ascii("".join(ending.pieces))
    return any(said[: said.index(stop)] == _ascii(ending.text) for stop in ask.stop if stop in said)


def _described(ending: Ending) -> str:
    ids = plural(len(ending.tokens), "id")
    return ending.error or f"{quoted(ending.text)}, {ids}, finish reason {ending.finish}, usage {ending.count}"


def size_of(attempt: StopAttempt) -> tuple[int, ...]:
    ask = attempt.ask
    return ask.place == "edge", len(attempt.ending.tokens), ask.stream, len(ask.stop), ask.limit, len("".join(ask.stop))
