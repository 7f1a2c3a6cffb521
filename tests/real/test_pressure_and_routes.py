"""A real llama-server with a full KV cache, with long prompts in company, and asleep."""

import json

import pytest
from harness import ONE_WORKLOAD, ROOT, codes, only

pytestmark = [pytest.mark.engine, pytest.mark.slow]

BUGS = ROOT / "fixtures" / "llamacpp-state-bugs.toml"


@pytest.mark.parametrize(
    ("model", "changes", "code"),
    [
        ("sleeping", "sleep", "memory_leak.after_sleep"),
        ("saving", "reset restore", "acceptance_collapse.after_restore"),
    ],
)
@pytest.mark.parametrize("build", ["9222", "8646"])
def test_a_route_harms_one_build_and_not_the_other(lab, build, model, changes, code):
    run = lab.run(f"--matrix={BUGS}", "-k", f"test_state and {model}", env={"BUILD": build})
    result = run.result("draft", "state")
    assert (result["verdict"], codes(result)) == (("fail", [code]) if build == "9222" else ("pass", []))
    assert result["figures"]["state_changes"] == changes
    assert not list(lab.folder.glob("*.bin"))


def test_speculation_aborts_in_a_full_cache_where_the_baseline_only_fails_requests(lab):
    run = lab.run(f"--matrix={BUGS}", "-k", "test_memory and crowded")
    result = run.result("draft", "memory")
    assert (codes(result), result["figures"]["highest_safe_concurrency"]) == (["crash"], 4)
    evidence = json.loads((run.folder / "servers/llamacpp-crowded-baseline/memory.json").read_text())["evidence"]
    assert [(load["kind"], load["fault"]["kind"]) for load in evidence["pressure"]["loads"]] == [
        ("overfull", "request")
    ]


def test_a_collapse_under_pressure_of_long_prompts_is_found(lab, real_matrix):
    names = "healthy", "collapse_when_long_together"
    drafts = "".join(f'drafts.{name} = {{ method = "ngram", k = 4, env.FAULT = "{name}" }}\n' for name in names)
    ladder = "checks.memory = { output_tokens = 8, concurrency = 2 }"
    run = lab.run(matrix=real_matrix(f"{ONE_WORKLOAD}\n{ladder}\n{drafts}{only('memory')}", proxied=True))
    healthy, collapsing = (run.result(name, "memory") for name in names)
    assert (healthy["verdict"], healthy["figures"]["pressure_loads"]) == ("pass", "together beside_decoding after_load")
    assert codes(collapsing) == ["acceptance_collapse.long_prompts_together"]
