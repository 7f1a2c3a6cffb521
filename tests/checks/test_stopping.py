"""Where replies are made to end, and the endings that must not be blamed."""

import pytest

from specconform._evidence.run import Arms, Recording, ServerRecord
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.stopping import search as endings
from specconform.checks.stopping.evidence import Ending, Endings, StopAttempt, StopAttempts, StopRequest
from specconform.checks.stopping.judge import ends_where_asked, faults_in

END, THOUGHT = 0, 50
PIECES = {END: "<|end|>", THOUGHT: "</think>"} | {number: f" w{number:02}" for number in range(1, 50)}


def script(k):
    tokens = tuple(range(1, 2 * k + 12))
    return endings.Script("short", (1, 1), (*tokens, END), tuple(map(PIECES.get, tokens)), k + 1)


def ask(limit, *stop):
    return StopRequest(place="short", start=1, limit=limit, stop=stop)


def ending(tokens, text, finish):
    pieces, drafts = tuple(map(PIECES.get, tokens)), SpecDecodeCounts(steps=1, proposed=4, accepted=4)
    return Ending(tokens=tokens, pieces=pieces, text=text, count=len(tokens), finish=finish, drafts=drafts)


@pytest.mark.parametrize("k", [1, 4, 16])
def test_the_sweep_puts_each_way_to_end_at_each_offset(k):
    played = script(k)
    asks, offsets = list(endings.sweep(played, runs=1)), set(range(2, k + 3))
    for stream in False, True:
        own = [each for each in asks if each.stream == stream]
        plain = [each for each in own if each.start == len(played.prompt)]
        assert {each.limit for each in plain if not each.stop} == offsets
        assert {int(each.stop[0][2:]) - stream for each in plain if each.stop} == offsets
        assert {len(played.prompt + played.tokens) - each.start for each in own if each not in plain} == offsets


def test_the_search_shrinks_each_kind_and_repeats_itself(monkeypatch, tmp_path):
    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path))

    def kinds_of(each):
        return {
            name for name, shown in [("two", len(each.stop) > 1), ("long", each.stream and each.limit > 4)] if shown
        }

    def tried():
        asks = []
        endings.search(script(3), lambda each: asks.append(each) or kinds_of(each), examples=30, seed=1)
        return asks

    asks = tried()
    assert StopRequest(place="short", start=2, limit=5, stream=True) in asks
    assert any(len(each.stop) == 2 and each.limit == 1 and not each.stream for each in asks)
    assert tried() == asks


@pytest.mark.parametrize(
    ("asked", "ended"),
    [
        (ask(2, " w02"), ending((1, 2), " w01", "length")),  # the limit and a stop fall on one token
        (ask(2), ending((1, END), " w01", "length")),  # so do the limit and the end token
        (ask(9, "02", "w0 ", "1 w"), ending((1, 2), " w01 w", "stop")),  # one token completes two stop strings
        (ask(9, "end"), ending((1, END), " w01", "stop")),  # the end token's name is not text
        (ask(9, "/th"), ending((1, THOUGHT), " w01<", "stop")),  # but that of another marker is
        (ask(2), ending((1, 2), " w01\ufffd", "length")),  # the limit falls inside a character
    ],
)
def test_endings_on_which_sound_engines_differ_are_no_fault(asked, ended):
    assert faults_in(asked, ended, END) == {}


@pytest.mark.parametrize(
    ("asked", "ended", "kind"),
    [
        (ask(3), ending(tuple(range(1, 8)), "é w01 w02 w03 w04 w05 w06 w07", "length"), "past_limit"),
        (ask(9), ending((1, 2), "é w01 w02", "length"), "lost_at_limit"),
        (ask(9, "w02"), ending((1, 2, 3), "é w01 w02 w03", "stop"), "missed_stop"),
        (ask(9), ending((1, END, 2), "é w01 w02", "stop"), "past_end_token"),
    ],
)
def test_a_character_outside_ascii_turns_no_rule_off(asked, ended, kind):
    assert list(faults_in(asked, ended, END)) == [kind]


@pytest.mark.parametrize(
    ("baseline", "faults"),
    [(ending((1, 2, 3), " w01 w02 w03", "length"), "ended_early"), (ending((1, 7, 3), " w01 w07 w03", "length"), "")],
)
def test_a_shorter_reply_is_blamed_only_if_no_token_differs(baseline, faults):
    attempt = StopAttempt(ask=ask(3), command="curl", ending=ending((1, 2), " w01 w02", "stop"))
    arms = Arms(
        Recording(evidence=StopAttempts(scripts={}, attempts=(attempt,)), finished=True),
        Recording(evidence=Endings(by_case={"case": (baseline,)}), finished=True),
        ServerRecord(id="case"),
    )
    assert ends_where_asked(arms).metrics["faults"] == faults
