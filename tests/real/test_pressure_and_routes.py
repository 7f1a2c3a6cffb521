"""A real llama-server with a full KV cache, with long prompts in company, and asleep."""

import pytest
from harness import ONE_WORKLOAD, ROOT, codes, only

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.mark.parametrize(
    ("model", "changes", "code"),
    [
        ("sleeping", "sleep", "memory_leak.after_sleep"),
        ("saving", "reset restore", "acceptance_collapse.after_restore"),
    ],
)
@pytest.mark.parametrize("build", ["9222", "8646"])
def test_a_route_harms_one_build_and_not_the_other(lab, build, model, changes, code):
    matrix = ROOT / "fixtures" / "llamacpp-route-bugs.toml"
    run = lab.run(f"--matrix={matrix}", "-k", f"test_state and {model}", env={"BUILD": build})
    result = run.result("draft", "state")
    assert (result["verdict"], codes(result)) == (("fail", [code]) if build == "9222" else ("pass", []))
    assert result["figures"]["state_changes"] == changes
    assert not list(lab.folder.glob("*.bin"))


def test_faults_under_pressure_are_found_and_a_refusal_of_both_arms_only_warns(lab, real_matrix):
    names = "healthy", "crash_when_full", "collapse_when_long_together"
    drafts = "".join(f'drafts.{name} = {{ method = "ngram", k = 4, env.FAULT = "{name}" }}\n' for name in names)
    text = real_matrix(f"{ONE_WORKLOAD}\nchecks.memory.output_tokens = 4\n{drafts}{only('memory')}", proxied=True)
    run = lab.run(matrix=text.replace("context = 512", 'args = ["-c", "768"]'))
    healthy, crashing, collapsing = (run.result(name, "memory") for name in names)
    assert (healthy["verdict"], codes(healthy, "both")) == ("pass", ["request_failed"])
    assert healthy["figures"]["pressure_tokens"] > 768
    assert (codes(crashing), crashing["figures"]["highest_safe_concurrency"]) == (["crash"], 4)
    assert codes(collapsing) == ["acceptance_collapse.long_prompts_together"]
