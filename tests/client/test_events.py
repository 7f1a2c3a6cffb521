import json
import math
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specconform._client.events import BadReply, messages
from specconform._client.exchange import Exchange, PackedChunks


def exchange(*chunks, status=200):
    return Exchange(started=0, status=status, chunks=list(enumerate(chunks)))


@given(st.lists(st.text(), min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]), st.data())
def test_any_split_of_the_bytes_gives_the_same_messages(texts, newline, data):
    lines = [f"data: {json.dumps({'text': text}, ensure_ascii=False)}" for text in texts]
    stream = (2 * newline).join([": ping", *lines, "data: [DONE]", ""]).encode()
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
    chunks = [stream[start:end] for start, end in pairwise(cuts)]
    assert [message["text"] for _, message in messages(exchange(*chunks), streamed=True)] == texts


def test_a_message_is_stamped_when_its_last_byte_came():
    events = messages(exchange(b'data: {"a"', b': 1}\n\ndata: {"b": 2}\n\ndata: {', b"}\n"), streamed=True)
    assert [stamp for stamp, _ in events] == [1, 1, 2]


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (b'data: {"a": 1}\n\ndata: {"error": {"message": "engine died"}}\n\ndata: [DONE]\n\n', "engine died"),
        (b'data: {"object": "error", "message": "flat"}\n\n', "flat"),
        (b'error: {"message": "old style"}\n\n', "old style"),
        (b"data: <html>\n\n", "not JSON"),
        (b"data: [1]\n\n", "not a JSON object"),
        (b"data: [DONE]\n\n", "empty"),
    ],
)
def test_http_200_is_not_success(stream, cause):
    with pytest.raises(BadReply, match=cause):
        messages(exchange(stream), streamed=True)


def test_a_cut_character_or_a_nan_does_not_lose_the_message():
    ((_, message),) = messages(exchange(b'data: {"text": "caf\xc3", "logprob": NaN}\n'), streamed=True)
    assert message["text"] == "caf\ufffd"
    assert math.isnan(message["logprob"])


def test_packed_chunks_come_back_whole_from_a_fraction_of_the_memory():
    chunks = [(n / 7, b'data: {"same": "%b", "token": %d}\n\n' % (b"in each " * 30, n)) for n in range(5000)]
    tracemalloc.start()
    packed = PackedChunks()
    for stamp, data in chunks:
        packed.add(stamp, bytes(bytearray(data)))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(packed) == chunks
    assert held < sum(len(data) for _, data in chunks) / 5


TOKEN = b'data: {"tokens": [1]}\n\n'


@pytest.mark.parametrize(
    ("body", "streamed", "status"),
    [
        (b'data: {"error": {"message": "why", "code": 400}}\n\ndata: [DONE]\n\n', True, 400),
        (b'data: {"error": {"message": "why", "status_code": "422"}}\n\n', True, 422),
        (b'data: {"error": {"message": "why", "code": "bad_value", "type": "invalid_request_error"}}\n\n', True, 400),
        (b'data: {"object": "error", "message": "why", "code": 404}\n\n', True, 404),
        (b'data: {"error": "why", "code": 400}\n\n', True, 400),
        (b'error: {"message": "why", "code": 400}\n\n', True, 400),
        (b'{"error": {"message": "why", "code": 400}}', True, 400),
        (b'{"error": {"message": "why", "code": 400}}', False, 400),
        (b'data: {"choices": []}\n\ndata: {"error": {"message": "why", "code": 400}}\n\n', True, 400),
        (b'data: {"error": {"message": "why", "code": 503, "type": "BadRequestError"}}\n\n', True, 503),
        (b'data: {"error": {"message": "why", "code": 7}}\n\n', True, None),
        (3 * TOKEN + b'data: {"error": {"message": "why", "code": 400}}\n\n', True, None),
    ],
)
def test_an_error_inside_a_200_has_the_status_and_the_message_that_it_names(body, streamed, status):
    with pytest.raises(BadReply, match="why") as raised:
        messages(exchange(body), streamed)
    assert raised.value.status == status


def test_a_refusal_counts_although_the_connection_then_breaks():
    cut = exchange(b'data: {"error": {"message": "why", "code": 400}}\n\n')
    cut.error = "the connection broke"
    with pytest.raises(BadReply) as raised:
        messages(cut, streamed=True)
    assert raised.value.status == 400
