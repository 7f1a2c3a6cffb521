"""However a reply ends, its text, ids, finish reason and usage agree with each other and with the request.

Nothing here depends on which tokens the model picked, so a near-tie that flips cannot fail it.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from specconform._base.wording import plural
from specconform._checks.flaws import Flaw, baseline_excuses, conclude, quoted
from specconform._checks.judgement import Judgement, cut_short, no_baseline, unproven
from specconform._checks.regrets import shared_prefix
from specconform._checks.statistics import rarest
from specconform._evidence.run import Arms
from specconform._evidence.stopping import Ask, Ending, Endings, Place, Trial, Trials
from specconform._evidence.traffic import Drafts, total
from specconform._evidence.verdict import Arm, Figures

Faults = dict[str, str]  # what is wrong, by kind

_CODES = {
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


def ends_where_asked(arms: Arms[Trials, Endings]) -> Judgement:
    tried, repeated = arms.speculative.whole, arms.baseline.whole
    if tried is None:
        return cut_short(arms.speculative)
    if repeated is None:
        return no_baseline(arms.baseline)
    pairs = sorted(zip(tried.trials, repeated.by_case[arms.server.id], strict=True), key=lambda pair: _size(pair[0]))
    ours = Counter(kind for trial, _ in pairs for kind in faults_in(trial.ask, trial.ending, tried.end_token))
    theirs = Counter(kind for trial, plain in pairs for kind in faults_in(trial.ask, plain, tried.end_token))
    habits = {kind for kind in theirs if baseline_excuses(ours[kind], len(pairs), theirs[kind], len(pairs))}
    flaws = [flaw for trial, plain in pairs for flaw in _flaws(trial, plain, tried.end_token, habits)]
    left_out = list(tried.left_out)
    edge = [trial for trial in tried.trials if trial.ask.place == "edge"]
    if edge and (reason := unproven(_drafts(tried, "edge"))):
        left_out.append(f"the context edge, where {reason}")
    drafts = _drafts(tried, "short")
    passed = f"{plural(len(pairs), 'request')} ended where they should"
    flaws = [replace(flaw, of=len(edge if flaw.code.endswith(".context_edge") else pairs)) for flaw in flaws]
    figures: Figures = {"requests": len(pairs), "requests_at_edge": len(edge)}
    smallest = f"a fault at one offset of a run, or in {rarest(len(pairs))} endings"
    return conclude("stopping", flaws, drafts, passed, figures, smallest, left_out=left_out)


def on_shared_requests(arms: Arms[Trials, Endings], other: Arms[Trials, Endings]) -> Counter[tuple[str, Arm]]:
    """How often each fault shows on the requests that another run sent too.

    The search sends many requests around each fault that it meets, so counts over all of them cannot be compared.
    """
    tried, repeated, others = arms.speculative.whole, arms.baseline.whole, other.speculative.whole
    counts = Counter[tuple[str, Arm]]()
    if tried and repeated and others:
        shared = {trial.ask for trial in others.trials}
        for trial, plain in zip(tried.trials, repeated.by_case[arms.server.id], strict=True):
            if trial.ask in shared:
                flaws = _flaws(trial, plain, tried.end_token, ())
                counts.update((flaw.code, "speculative") for flaw in flaws if not flaw.in_baseline)
                counts.update(
                    (_code(kind, trial.ask, plain), "both") for kind in faults_in(trial.ask, plain, tried.end_token)
                )
    return counts


def _drafts(tried: Trials, place: Place) -> Drafts | None:
    return tried.drafts.get(place) or total(trial.ending.drafts for trial in tried.trials if trial.ask.place == place)


def faults_in(ask: Ask, ending: Ending, end_token: int | None) -> Faults:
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
    faults = dict(_text_faults(ask, ending, stop_at, end_token))
    if ids > ask.limit:
        faults["past_limit"] = f"{ids} tokens at a limit of {ask.limit}"
    if ending.count > ids and (stop_at or ending.finish == "stop"):
        faults["usage_past_stop"] = f"usage counts past a stop: {ending.count} tokens for {plural(ids, 'id')}"
    elif ending.count > ids and ask.place == "edge":
        faults["lost_at_edge"] = f"text lost at the context edge: {ids} of the {ending.count} tokens counted came"
    elif ending.count != ids:
        faults["wrong_usage"] = f"usage counts {plural(ending.count, 'token')} for {plural(ids, 'id')}"
    return faults


def _stop_at(ask: Ask, ending: Ending) -> int | None:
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


def _text_faults(ask: Ask, ending: Ending, stop_at: int | None, end_token: int | None) -> Iterator[tuple[str, str]]:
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
    if text not in allowed:
        if stop_at and text.startswith(allowed[0]):
            yield "missed_stop", f"text goes on past a stop string: {quoted(ending.text)}, not {quoted(right[0])}"
        elif not ending.text.endswith("\ufffd"):  # the reply ends inside a character
            yield "wrong_text", f"the text is {quoted(ending.text)} where the ids spell {quoted(right[0])}"
    elif stop_at and stop_at < len(ending.tokens):
        yield "ids_past_stop", f"{plural(len(ending.tokens) - stop_at, 'id')} after the stop string that ends the text"
    if stop_at and stop_at < ask.limit and ask.place == "short" and ending.finish != "stop" and text in allowed:
        yield "wrong_finish", f"a stop string ended the reply, but the finish reason is {ending.finish}"


def _ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode()


def _against_baseline(ask: Ask, ending: Ending, plain: Ending) -> Faults:
    """What shows only beside a baseline that picked the same tokens."""
    got, wanted = len(ending.tokens), len(plain.tokens)
    lengths = f"{plural(got, 'token')} where the baseline gives {wanted}"
    if got < wanted:
        if ask.place == "edge" and ending.finish == "length":
            return {"lost_at_edge": f"text lost at the context edge: {lengths}"}
        return {"ended_early": f"the reply ends early: {lengths}"}
    if got > wanted:
        return {"past_end_token": f"the reply goes on past its end: {lengths}"} if plain.finish == "stop" else {}
    if ending.finish != plain.finish:
        return {"wrong_finish": f"the finish reason is {ending.finish} where the baseline gives {plain.finish}"}
    return {}


def _flaws(trial: Trial, plain: Ending, end_token: int | None, habits: Collection[str]) -> Iterator[Flaw]:
    ask, ending = trial.ask, trial.ending
    faults, baselines = faults_in(ask, ending, end_token), faults_in(ask, plain, end_token)
    parted = shared_prefix(ending.tokens, plain.tokens) < min(len(ending.tokens), len(plain.tokens))
    if parted or ending.error:
        own = faults.keys() & (habits if parted else baselines)
    else:
        # The same kind at another size is not the same fault: one too many must not excuse four too many.
        own = {kind for kind, what in faults.items() if baselines.get(kind) == what}
    if not parted and not ending.error and faults.keys() == own and baselines.keys() == own:
        faults |= _against_baseline(ask, ending, plain)
    replies = (f"speculative: {_described(ending)}", f"baseline:    {_described(plain)}")
    for kind, what in faults.items():
        yield Flaw(_code(kind, ask, ending), what, replies, trial.command, kind=kind, in_baseline=kind in own)


def _code(kind: str, ask: Ask, ending: Ending) -> str:
    several = kind in ("missed_stop", "wrong_text") and len(ask.stop) > 1 and _obeys_another(ask, ending)
    return "wrong_text.several_stop_strings" if several else _CODES[kind]


def _obeys_another(ask: Ask, ending: Ending) -> bool:
    """Whether the text was cut at a stop string, only not at the first that came."""
    said = _ascii("".join(ending.pieces))
    return any(said[: said.index(stop)] == _ascii(ending.text) for stop in ask.stop if stop in said)


def _described(ending: Ending) -> str:
    ids = plural(len(ending.tokens), "id")
    return ending.error or f"{quoted(ending.text)}, {ids}, finish reason {ending.finish}, usage {ending.count}"


def _size(trial: Trial) -> tuple[int, ...]:
    ask = trial.ask
    return ask.place == "edge", len(trial.ending.tokens), ask.stream, len(ask.stop), ask.limit, len("".join(ask.stop))
