"""Each fault, planted by a proxy in front of the real server, turns its own check red."""

import pytest
from harness import CORE, ONE_WORKLOAD, Lab, codes, only

pytestmark = [pytest.mark.engine, pytest.mark.slow]

# fault -> (the check that is run, the code that it must give)
FAULTS = {
    "wrong_tokens": ("identity", "wrong_token.alone"),
    "lost_tail": ("identity", "lost_text.token_limit"),
    "speculation_off": ("acceptance", "no_drafts"),
    "cold": ("cold_start", "slow_start"),
    "collapsed_acceptance": ("acceptance", "low_acceptance"),
    "crash_under_load": ("memory", "crash"),
    "hang_under_load": ("memory", "hang"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, real_matrix):
    text = f"{ONE_WORKLOAD}\ntimeouts.stall = 30\nchecks.cold_start.output_tokens = 6\n"
    for name in ("healthy", *FAULTS):
        drafter = (
            'method = "draft", model = "$MODEL", quant = "q8_0"' if name.startswith("collapsed") else 'method = "ngram"'
        )
        text += f'drafts.{name} = {{ {drafter}, k = 4, env.FAULT = "{name}" }}\n'
    wanted = [f"(test_{check} and q8-{name})" for name, (check, _) in FAULTS.items()]
    lab = Lab(tmp_path_factory.mktemp("proxied"))
    return lab.run("-k", " or ".join(["q8-healthy", *wanted]), matrix=real_matrix(text + only(*CORE), proxied=True))


def test_the_proxy_alone_changes_no_verdict(run):
    judged = {result["check"]: result["verdict"] for result in run.results("healthy") if result["verdict"] != "skipped"}
    assert judged == dict.fromkeys(("identity", "cold_start", "acceptance", "memory"), "pass")


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(run, name):
    check, code = FAULTS[name]
    result = run.results(name, check)[-1]
    assert (result["verdict"], run.status) == ("fail", 1)
    assert code in codes(result)
