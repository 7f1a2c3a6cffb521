import pytest
from evidence import reply, traffic

from specconform._probing.replies import gap_counts
from specconform.checks._shared import serving


def streamed(per_chunk, chunks=16, ttft=0.2, per_token=0.01):
    stamps = [ttft + index * per_chunk * per_token for index in range(chunks)]
    timed = reply(count=per_chunk * chunks, first_count=per_chunk, chunks=chunks, first_token=ttft)
    timed = timed.model_copy(update={"last_token": stamps[-1], "seconds": stamps[-1]})
    return traffic([timed], gaps=gap_counts([stamps]))


@pytest.mark.parametrize("per_chunk", [1, 4])
def test_time_per_token_does_not_depend_on_how_tokens_are_chunked(per_chunk):
    table = serving.table([streamed(per_chunk)])
    assert (table["ttft_mean_ms"], table["tpot_mean_ms"], table["itl_mean_ms"]) == (200, 10, 10 * per_chunk)
    assert table["itl_p99_ms"] == pytest.approx(10 * per_chunk, rel=0.005)


def test_one_long_pause_shows_in_the_tail_of_the_gaps_alone():
    table = serving.table([*[streamed(1)] * 5, streamed(1, chunks=2, per_token=1)])
    assert table["itl_p90_ms"] == pytest.approx(10, rel=0.005)
    assert table["itl_p99_ms"] == pytest.approx(1000, rel=0.005)


def test_failed_requests_take_time_and_yield_nothing():
    table = serving.table(
        [traffic([reply(), reply(started=1, error="cut off")]), traffic([reply(started=9, seconds=2)])]
    )
    assert (table["requests_per_s"], table["input_tokens_per_s"], table["output_tokens_per_s"]) == (0.5, 2.5, 32)


def test_a_reply_in_one_chunk_has_no_time_per_token():
    table = serving.table([streamed(4, chunks=1)])
    assert "ttft_mean_ms" in table
    assert not {"tpot_mean_ms", "itl_mean_ms"} & table.keys()
