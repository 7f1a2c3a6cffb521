"""The chat route, and the replies that only other checks ask for."""

import sys

from harness import FAKES, TOY, codes, fault, toy_matrix

DECODER = (sys.executable, str(FAKES / "decoder_server.py"))
LONG_AND_LOADED = """[workloads]
chat.enabled = false
reasoning.enabled = false
tools.enabled = false
code = { concurrency = [1, 8], requests = 4 }
long = { dataset = "bundled-chat", input_tokens = 1500, output_tokens = 8, requests = 4 }"""


def test_a_chat_route_that_only_speculation_breaks_has_one_cause(lab):
    faults = {"gibberish": "wrong_text.chat", "400": "chat_failed.refused", "500": "chat_failed.error"}
    drafts = {f"c{name}": f'env.TOY_CHAT = "{name}"' for name in faults}
    drafts |= {"template": 'env.TOY_TEMPLATE = "system"', "good": ""}
    run = lab.run(matrix=toy_matrix(drafts=drafts, env="TOY_NOISE = 0.2", command=TOY, checks=("identity",)))
    found = [codes(run.result(name, "identity")) for name in drafts]
    assert found == [*([code] for code in faults.values()), ["different_template"], []]
    good = run.result("good", "identity")
    assert (good["verdict"], good["figures"]["chats"], good["figures"]["chats_differing"] > 0) == ("pass", 6, True)
    assert good["exercised"]["routes"] == ["/completion", "/v1/chat/completions"]


def test_garbage_in_the_traffic_of_other_checks_fails_identity(lab):
    drafts = {"loaded": fault("garbage_under_load"), "good": ""}
    environment = 'TOY_STEP = 0.004, ENGINE_FAULT = "garbage_on_long_prompts"'
    matrix = toy_matrix(
        drafts=drafts,
        engine="context = 2048\nmax_sequences = 8",
        env=environment,
        command=DECODER,
        workloads=LONG_AND_LOADED,
        checks=("identity", "acceptance"),
    )
    run = lab.run(matrix=matrix)
    loaded, good = (run.result(name, "identity") for name in drafts)
    assert (run.status, run.verdict["boots"], codes(loaded)) == (1, 3, ["wrong_token.high_concurrency"])
    assert (good["verdict"], codes(good, "both")) == ("pass", ["wrong_token.long_prompt"])
    assert (good["figures"]["scored_longest_prompt"], good["figures"]["scored_concurrency"]) == (1500, 8)

    (run.folder / "servers" / "toy-m-baseline" / "identity.replies.json").unlink()
    replayed = lab.run(f"--replay={run.folder}", out="replayed")
    assert replayed.result("good", "identity")["verdict"] == "inconclusive"


def test_a_chat_route_that_fails_in_both_arms_is_red(lab):
    run = lab.run(matrix=toy_matrix(env='TOY_CHAT = "500"', command=TOY, checks=("identity",)))
    assert (run.status, codes(run.result("good", "identity"), "both")) == (1, ["chat_failed.always"])
