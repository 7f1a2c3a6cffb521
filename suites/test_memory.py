"""The server must survive its highest concurrency.

At every concurrency that is tested, it must stay up, fail no request, and keep under the operator's ceiling. So it
must under pressure: with long prompts in company, at the edge of a prefill chunk, and with its KV cache full.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "lost_text.under_load": "A reply that must run to its token limit does so, however loaded the server is.",
    "over_ceiling.peak": "Peak memory stays under `max_peak` at every concurrency.",
    "over_ceiling.cost": "Speculation adds no more memory than `max_over_baseline`.",
    "acceptance_collapse.long_prompts_together": "A long prompt has about as many drafts accepted in company as alone.",
    "acceptance_collapse.chunk_edge": "A prompt that ends at or just past a prefill chunk has about as many accepted.",
    "acceptance_collapse.kv_pressure": "About as many drafts are accepted while the KV cache is full, and afterwards.",
    "acceptance_collapse.under_load": "A request has about as many drafts accepted after the loads as before them.",
}


@pytest.mark.spec_check("memory")
def test_survives_high_concurrency(require: Callable[..., None]) -> None:
    require(PROPERTIES)
