"""llama.cpp's packaged builds differ in their flags and on the wire."""

import pytest
from harness import ONE_WORKLOAD, ROOT, codes

pytestmark = pytest.mark.engine

DATA = ROOT.parent / "shared" / "data"
SELF_DRAFT = 'drafts.draft = { method = "draft", model = "$MODEL", quant = "q8_0", k = 4 }'
NGRAM = 'drafts.ngram = { method = "ngram", k = 4 }'


@pytest.mark.parametrize(
    ("build", "draft"), [(6441, SELF_DRAFT), (7126, SELF_DRAFT), (7880, NGRAM)], ids=["6441", "7126", "7880"]
)
def test_an_older_build_boots_and_drafts(lab, real_matrix, build, draft):
    run = lab.run("-k", "acceptance", matrix=real_matrix(f"{ONE_WORKLOAD}\n{draft}", build))
    assert run.status == 0
    assert run.results()[-1]["figures"]["accepted"] > 0


@pytest.mark.slow
def test_the_text_that_build_8646_really_loses_at_the_limit_is_caught(lab, real_matrix):
    run = lab.run("-k", "identity", matrix=real_matrix(f"{ONE_WORKLOAD}\n{NGRAM}", 8646))
    result = run.result("ngram", "identity")
    assert codes(result) == ["lost_text.token_limit"]


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the samples of public prompt sets in ../shared/data")
def test_acceptance_on_real_sharegpt_and_math(lab, real_matrix):
    workloads = f"""
workloads.sharegpt.path = "{DATA / "sharegpt_v3_sample.json"}"
workloads.reasoning.path = "{DATA / "math500_level5.jsonl"}"
workloads.code.enabled = false
workloads.tools.enabled = false
"""
    run = lab.run("-k", "acceptance", matrix=real_matrix(workloads + SELF_DRAFT))
    assert run.status == 0
    sharegpt, reasoning = (result["figures"] for result in run.results())
    assert (sharegpt["min_length"], reasoning["min_length"]) == (1.3, 1.15)
    assert sharegpt["prompts"].startswith("sharegpt_v3_sample.json")
    assert reasoning["prompts"].startswith("math500_level5.jsonl")
