import gc
import itertools
import json
import os
import resource
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from functools import cache
from itertools import pairwise

import psutil
import pytest
from harness import wait_for
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specconform._base.errors import SetupError
from specconform._client import connection, load, load_worker
from specconform._client.events import BadReply, messages
from specconform._client.exchange import HttpRequest

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(**message):
    return framed(f"data: {json.dumps(message, ensure_ascii=False)}\n\n".encode())


def echo(body, pause=0.0):
    yield HEAD + event(**body)
    time.sleep(pause)
    yield event(last=True) + END


def endless(write, pause):
    def script(body):
        yield HEAD
        while True:
            yield write
            time.sleep(pause)

    return script


def send(endpoint, count=1, concurrency=1, keep_going=lambda _: True, hang_up_after=None, **options):
    requests = [HttpRequest("/go", {"n": n}, True, hang_up_after) for n in range(count)]
    return load.send(endpoint, requests, concurrency, keep_going, **options)


def said(exchange):
    return [message for _, message in messages(exchange, streamed=True)]


def echoes(count):
    return [[{"n": n}, {"last": True}] for n in range(count)]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=st.lists(st.text(), min_size=1, max_size=4), data=st.data())
def test_any_split_on_the_wire_gives_the_same_messages(serve, texts, data):
    reply = HEAD + b"".join(event(text=text) for text in texts) + END
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(reply) - 1), max_size=8))), len(reply)]

    def script(body):
        for start, end in pairwise(cuts):
            yield reply[start:end]
            time.sleep(0.001)

    (exchange,) = send(serve(script).endpoint()).exchanges
    assert said(exchange) == [{"text": text} for text in texts]


@pytest.mark.parametrize(
    "writes",
    [
        [b'HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n{"a"', b": 1}"],
        [b'HTTP/1.0 200 OK\r\n\r\n{"a": 1}', None],
        [b"HTTP/1.1 100 Continue\r\n\r\n", HEAD + framed(b'{"a": 1}') + END],
        [b'HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 8\r\n\r\n{"a": 1}', None],
    ],
    ids=["length", "until closed", "announced", "closed afterwards"],
)
def test_each_way_of_ending_a_reply_is_read(serve, writes):
    done = send(serve(lambda _: writes).endpoint(), count=2)
    assert [messages(exchange, streamed=False)[0][1] for exchange in done.exchanges] == [{"a": 1}] * 2


@pytest.mark.parametrize(
    ("writes", "cause"),
    [
        ([HEAD, event(a=1), event(error={"message": "engine died"}), END], "inside an HTTP 200.*engine died"),
        ([HEAD, framed(b'{"error": "no room"}'), END], "no room"),
        ([b"HTTP/1.1 503 Busy\r\nContent-Length: 5\r\n\r\nlater"], "HTTP 503: later"),
        ([HEAD, event(a=1), None], "connection broke"),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ndata: {}\n\n", None], "connection broke"),
        ([None], "connection broke"),
        ([HEAD, b"no size\r\n"], "not HTTP"),
        ([b"hello\r\n"], "not HTTP"),
    ],
)
def test_a_bad_reply_fails_its_own_request_and_no_other(serve, writes, cause):
    server = serve(lambda body: echo(body) if body["n"] else writes)
    bad, good = send(server.endpoint(), count=2).exchanges
    with pytest.raises(BadReply, match=cause):
        said(bad)
    assert said(good) == echoes(2)[1]


def test_a_server_that_has_gone_fails_each_request(serve):
    server = serve(echo)
    server.shutdown()
    server.socket.shutdown(socket.SHUT_RDWR)  # it keeps the port, and refuses
    assert ["connection broke" in each.error for each in send(server.endpoint(), count=2).exchanges] == [True, True]


def test_connections_are_opened_first_and_kept_and_starts_are_spread(serve):
    together = threading.Barrier(20, timeout=30)

    def script(body):
        together.wait()
        return echo(body)

    server = serve(script)
    done = send(server.endpoint(), count=40, concurrency=20)
    assert [said(exchange) for exchange in done.exchanges] == echoes(40)
    assert server.connections == 20
    assert done.exchanges[19].started - done.exchanges[0].started > 0.005


def test_a_low_limit_on_open_files_is_raised_or_named(serve, monkeypatch):
    endpoint, limits = serve(echo).endpoint(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 5, limits[1]))
    monkeypatch.setattr(load, "_OTHER_FILES", 512)  # the server's are in this process too
    try:
        assert [said(exchange) for exchange in send(endpoint, count=20, concurrency=20).exchanges] == echoes(20)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 64))
    with pytest.raises(SetupError, match=r"concurrency 20 .* allows 64"):
        send(endpoint, count=20, concurrency=20)


def test_a_connection_that_carried_an_error_is_not_used_again(serve):
    server = serve(lambda _: [b"HTTP/1.1 400 Bad Request\r\nContent-Length: 2\r\n\r\n{}"])
    assert [exchange.status for exchange in send(server.endpoint(), count=3).exchanges] == [400] * 3
    assert server.connections == 3


def test_without_keep_alive_each_request_has_its_own_connection(serve):
    server = serve(echo)
    send(server.endpoint(keep_alive=False), count=3)
    assert server.connections == 3


def test_the_key_and_path_are_sent_and_no_proxy_is_used(serve, monkeypatch):
    server, proxy = serve(echo), serve(echo)
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    send(server.endpoint(url=f"{server.url}/a b", api_key="key"))
    send(server.endpoint(url=server.url.replace("//", "//me:p%40ss@")))
    seen = [(path, headers["Authorization"]) for path, headers in server.requests]
    assert seen == [("/a%20b/go", "Bearer key"), ("/go", "Basic bWU6cEBzcw==")]
    assert proxy.connections == 0


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_works_with_a_trusted_certificate_only(serve, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    endpoint = serve(echo, tls).endpoint()
    assert "CERTIFICATE_VERIFY_FAILED" in send(endpoint).exchanges[0].error
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr(load_worker, "_tls", cache(load_worker._tls.__wrapped__))
    assert [said(exchange) for exchange in send(endpoint, count=4, concurrency=2).exchanges] == echoes(4)


def test_no_request_starts_after_the_time_cap_and_those_in_flight_finish(serve):
    done = send(serve(lambda body: echo(body, 0.05)).endpoint(), count=1000, concurrency=3, seconds=0.3)
    assert 0 < len(done.exchanges) <= 18
    assert [said(exchange) for exchange in done.exchanges] == echoes(len(done.exchanges))
    assert done.stall is None


def test_hanging_up_drops_the_connection_and_keeps_what_came(serve):
    server = serve(endless(event(a=1), 0.005))
    (exchange,) = send(server.endpoint(), hang_up_after=3).exchanges
    assert (exchange.hung_up, exchange.error, len(list(exchange.chunks))) == (True, None, 3)
    assert said(exchange)[:3] == [{"a": 1}] * 3
    assert server.dropped.wait(30)


def test_a_reply_that_ends_sooner_is_not_hung_up_on(serve):
    (exchange,) = send(serve(echo).endpoint(), hang_up_after=3).exchanges
    assert (exchange.hung_up, [said(exchange)]) == (False, echoes(1))


def test_an_endless_stream_ends_the_load(serve, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_REPLY_BYTES", 2**22)
    done = send(serve(endless(event(text="a" * 50_000), 0)).endpoint(), count=5)
    assert [exchange.error for exchange in done.exchanges] == [done.stall] == [connection.ENDLESS]


def test_replies_that_together_fill_the_memory_end_the_load(serve, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_PACKED_BYTES", 2**20)
    server = serve(lambda _: [HEAD, event(text=os.urandom(100_000).hex()), END])
    done = send(server.endpoint(), count=50)
    assert done.stall == connection.ENDLESS
    assert len(done.exchanges) < 15


@pytest.mark.parametrize(
    ("write", "timeouts", "cause"),
    [
        (framed(b": ping\n\n"), {"stall_seconds": 0.2}, "timeouts.stall"),
        (event(a=1), {"request_seconds": 0.2}, "timeouts.request"),
    ],
)
def test_a_slow_endless_stream_ends_the_load(serve, write, timeouts, cause):
    done = send(serve(endless(write, 0.01)).endpoint(**timeouts), count=5)
    assert cause in done.stall
    assert [bool(exchange.error) for exchange in done.exchanges] == [True]


def test_waiting_in_a_queue_that_moves_is_no_hang(serve):
    one_slot = threading.Lock()

    def script(body):
        with one_slot:
            yield from echo(body, pause=0.1)

    done = send(serve(script).endpoint(request_seconds=1), count=15, concurrency=15)
    assert (done.stall, list(map(said, done.exchanges))) == (None, echoes(15))


def test_the_caller_can_stop_a_load(serve):
    server = serve(endless(event(a=1), 0.01))
    done = send(server.endpoint(), count=5, keep_going=lambda _: not server.requests)
    assert [exchange.error for exchange in done.exchanges] == ["cut off"]
    assert server.dropped.wait(30)
    assert gc.isenabled()


def test_a_blocked_loop_shows_as_lag(serve):
    def measure(each_time):
        calls = itertools.count()
        return send(serve(endless(event(a=1), 0.02)).endpoint(), keep_going=lambda _: next(calls) < 3 and each_time())

    calm, blocked = measure(lambda: True), measure(lambda: not time.sleep(0.3))
    assert blocked.lag > max(0.05, 2 * calm.lag)


@pytest.fixture
def three_processes(monkeypatch):
    monkeypatch.setattr(load, "_most_processes", lambda: 3)
    monkeypatch.setattr(load, "_TOO_BUSY", -1)


def helpers(process=None):
    return [child for child in psutil.Process(process).children() if "specconform._client.remote" in child.cmdline()]


def test_a_client_that_is_not_busy_starts_no_process(serve, monkeypatch):
    monkeypatch.setattr(load, "_most_processes", lambda: 3)
    monkeypatch.setattr(load.SubprocessWorker, "run", None)
    done = send(serve(lambda body: echo(body, 0.1)).endpoint(), count=9, concurrency=3)
    assert [said(exchange) for exchange in done.exchanges] == echoes(9)


@pytest.mark.usefixtures("three_processes")
def test_several_processes_give_the_same_exchanges_on_one_clock(serve):
    served, spread = {}, threading.Event()

    def script(body):
        served[body["n"]] = time.perf_counter()
        # Each new process brings a connection of its own. Until then, go slowly.
        if server.connections >= 5:
            spread.set()
        spread.wait(0.3)
        return echo(body)

    server = serve(script)
    done = send(server.endpoint(), count=300, concurrency=3)
    assert spread.is_set()
    assert [said(exchange) for exchange in done.exchanges] == echoes(300)
    for n, exchange in enumerate(done.exchanges):
        assert exchange.started < served[n] < messages(exchange, streamed=True)[0][0] <= exchange.ended
    assert not helpers()


@pytest.mark.usefixtures("three_processes")
def test_losing_a_process_is_not_blamed_on_the_server(serve):
    def kill_helpers(_):
        for helper in helpers():
            helper.kill()
        return True

    with pytest.raises(SetupError, match="load client"):
        send(serve(lambda body: echo(body, 0.05)).endpoint(), count=1000, concurrency=2, keep_going=kill_helpers)


RUN = """
import sys
from specconform._client import load
load._most_processes, load._TOO_BUSY = lambda: 2, -1
load.send(load.Endpoint(sys.argv[1], None, True, 60, 60), [load.HttpRequest("/", {}, True)] * 9999, 2, lambda _: True)
"""


def test_no_process_outlives_a_run_that_is_killed(serve):
    server = serve(lambda body: echo(body, 0.05))
    with subprocess.Popen([sys.executable, "-c", RUN, server.url]) as run:
        try:
            wait_for(lambda: server.connections > 2)
            (helper,) = helpers(run.pid)
        finally:
            run.kill()

    def gone():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(gone)


def test_requests_arrive_whatever_became_of_the_earlier_ones(serve):
    everyone = threading.Barrier(20, timeout=30)

    def script(body):
        everyone.wait()
        yield from echo(body)

    done = send(serve(script).endpoint(), 20, 2048, arrivals=[n / 200 for n in range(20)])
    assert ([said(each) for each in done.exchanges], done.most_in_flight) == (echoes(20), 20)


def test_a_request_that_waits_in_the_client_is_timed_from_when_it_was_due(serve):
    due = [0, 0.001, 0.003]
    done = send(serve(lambda body: echo(body, 0.05)).endpoint(), 3, 1, arrivals=due)
    first, *_, last = done.exchanges
    assert [each.started - first.started for each in done.exchanges] == pytest.approx(due, abs=1e-6)
    assert (last.ended - last.started > 0.14, done.most_in_flight) == (True, 1)


def test_silence_between_arrivals_is_no_hang(serve):
    done = send(serve(echo).endpoint(stall_seconds=0.7), 2, 2, arrivals=[0, 1.2])
    assert (done.stall, [said(each) for each in done.exchanges]) == (None, echoes(2))


def test_a_server_that_hangs_is_seen_while_requests_still_arrive(serve):
    released = threading.Event()

    def script(body):
        yield HEAD
        released.wait(30)
        yield event() + END

    done = send(serve(script).endpoint(stall_seconds=0.2), 300, 300, arrivals=[n / 10 for n in range(300)])
    released.set()
    assert done.stall and len(done.exchanges) < 300
