"""A deadline follows progress and measured speed, and leaves out the time in which we were suspended."""

import itertools
import subprocess
import threading
import time
from contextlib import closing

import pytest
from harness import wait_for
from replies import CHAT_END, CHAT_TOKEN, HEAD, TOKEN, last, line, stream, whole

from specconform._base import clock
from specconform._client.control import ControlClient, ControlError
from specconform._client.exchange import Endpoint
from specconform._client.hang import Activity, HangDetector
from specconform._evidence.chat import ChatRequest
from specconform._matrix.schema import Timeouts
from specconform._probing import chat
from specconform._probing.deadlines import Deadlines, Work
from specconform._probing.faults import Interrupted
from specconform.engines.client import CompletionRequest
from specconform.launchers import compilers


def measured(tokens_per_s, prefill_per_s=None, **timeouts):
    deadlines = Deadlines(Timeouts(**timeouts))
    deadlines.note_steps(1, seconds=1280 / tokens_per_s, steps=1280, longest_prompt=1000)
    if prefill_per_s:
        deadlines.note_prefill(5000 / prefill_per_s, 5000)
    return deadlines


def test_before_a_speed_is_known_a_first_request_has_time_to_compile():
    limits = Deadlines(Timeouts()).limits([Work(100, 16)])
    assert (limits.stall, limits.request) == (600, 600)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_hang_on_a_fast_server_costs_minutes_less(concurrency):
    limits = measured(55, 3000).limits([Work(300, 128)] * concurrency)
    assert 120 < limits.stall < limits.request < 180


@pytest.mark.parametrize(
    ("deadlines", "work", "healthy_seconds"),
    [
        (measured(3), [Work(100, 4096)], 4096 / 3),
        (measured(12), [Work(1000, 8000)] * 32, 32 * 8000 / 12),  # even if it takes them one at a time
        (measured(55, 3000), [Work(262_144, 8)], 262_144 / 400),
        (measured(55), [Work(262_144, 8)], 262_144 / 400),
    ],
)
def test_long_work_on_a_slow_server_gets_more_than_ten_minutes(deadlines, work, healthy_seconds):
    assert deadlines.limits(work).request > 1.5 * healthy_seconds > 600


def test_a_stream_may_be_silent_while_a_long_prompt_is_computed_or_a_kernel_is_built():
    assert measured(55, 3000).limits([Work(262_144, 8)]).stall > 262_144 / 400
    assert measured(55, 3000).limits([Work(100, 8)], compiling=True).stall == 600


def test_a_compiler_is_known_by_its_name(tmp_path):
    (tmp_path / "ninja").symlink_to("/bin/sh")
    with subprocess.Popen([tmp_path / "ninja", "-c", "read line"], stdin=subprocess.PIPE) as process:
        wait_for(lambda: compilers.any_among([process.pid]))
    assert not compilers.any_among([1, process.pid])


@pytest.mark.parametrize("work", [Work(10, 1), Work(262_144, 4096)])
def test_a_timeout_that_the_matrix_sets_is_not_scaled(work):
    limits = measured(3, request=600, stall=30).limits([work], compiling=True)
    assert (limits.stall, limits.request) == (30, 600)
    assert Timeouts(request=600) != Timeouts() == Timeouts()


@pytest.fixture
def detector(monkeypatch):
    """Checks a stream at the given second, with a request deadline of 600 s and a stall deadline of 120 s."""
    now = [0]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    hang = HangDetector(Endpoint("", None, False, 600, 120), streamed=True)

    def check(second, **activity):
        now[0] = second
        return hang.check(0, Activity(**activity))

    return check


def test_a_stream_lives_while_its_tokens_flow(detector):
    assert not any(detector(second, last_progress=second) for second in range(1, 5000, 100))
    assert "timeouts.stall" in detector(5030, last_progress=4901)


def test_a_stream_that_has_passed_its_tokens_is_held_to_the_request_deadline(detector):
    assert not any(detector(second, last_progress=1, last_excess=second) for second in range(2, 600, 100))
    assert "timeouts.request" in detector(601, last_progress=1, last_excess=601)


def trickle(body):
    """A token each 20 ms; without end if two are asked for."""
    is_chat = "messages" in body
    limit = body["max_tokens" if is_chat else "n_predict"]
    yield HEAD
    for _ in itertools.count() if limit == 2 else range(limit):
        yield line(CHAT_TOKEN if is_chat else TOKEN)
        time.sleep(0.005 if limit == 2 else 0.02)
    yield from (line(CHAT_END if is_chat else last(limit)), None)


def question(max_tokens):
    return ChatRequest(topic="t", body={"messages": [{"role": "user", "content": "hi"}], "max_tokens": max_tokens})


def test_both_clients_let_a_slow_stream_end_and_cut_an_endless_one(session_on):
    session = session_on(trickle, request=1)
    assert session.send([CompletionRequest("p", (1,), 70, stream=True)]).traffic.replies[0].count == 70
    assert session.attempt([CompletionRequest("p", (1,), 2, stream=True)], 1).fault.kind == "stall"
    session.health.stalled = False
    with chat.chatting(session) as client:
        assert client.ask(question(70), stream=True).content == "a" * 70
        with pytest.raises(Interrupted) as raised:
            client.ask(question(2), stream=True)
    assert raised.value.fault.kind == "stall"


def test_a_hang_ends_by_the_speed_of_the_replies_before_it(session_on):
    over = threading.Event()

    def script(body):
        if body["n_predict"] == 3:
            over.wait()
        return whole(last(body["n_predict"]))

    session = session_on(script, defaults={"stall": 0.2, "request": 10**6})
    sent = session.attempt([CompletionRequest("p", (1,), limit) for limit in (100, 3)], 1)
    over.set()
    assert (sent.fault.kind, len(sent.traffic.failed)) == ("stall", 1)


@pytest.fixture
def suspend(monkeypatch):
    """Makes the clock say that we were suspended for a minute more."""
    seconds = [0]
    monkeypatch.setattr(clock, "suspended", lambda: seconds[0])
    return lambda: seconds.__setitem__(0, seconds[0] + 60)


def test_a_connection_that_is_dropped_while_we_are_suspended_is_not_the_engines_failure(session_on, suspend):
    def script(body):
        suspend()
        return stream(TOKEN)

    session = session_on(script)
    with pytest.raises(Interrupted) as native:
        session.attempt([CompletionRequest("p", (1,), 4, stream=True)], 1)
    with pytest.raises(Interrupted) as openai, chat.chatting(session) as client:
        client.ask(question(4), stream=True)
    assert (native.value.fault.kind, openai.value.fault.kind) == ("error", "error")


def test_a_control_request_is_repeated_after_a_suspension_and_only_then(serve, suspend):
    def script(body):
        if len(server.requests) == 1:
            suspend()
        return whole({}) if len(server.requests) == 2 else [None]

    server = serve(script)
    with closing(ControlClient(server.url, None, 60)) as control:
        assert control.json("/tokenize", {}) == {}
        with pytest.raises(ControlError):
            control.json("/tokenize", {})
    assert len(server.requests) == 3
