"""Every name that an adapter uses exists in every supported release. Engines ignore unknown keys without a word."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from adapters import adapter

from specconform._base import plugins
from specconform._evidence.batches import Sampling, ThinkingBudget
from specconform.engines import sglang, vllm
from specconform.engines.arguments import Flag
from specconform.engines.client import CompletionRequest
from specconform.engines.engine import Engine, Refusal

RELEASES = sorted((Path(__file__).parents[1] / "engine_names").glob("*.json"))
REQUESTS = [
    CompletionRequest("p", (1, 2, 3), 4, **options)
    for options in (
        {"stream": True, "stop": ("a",)},
        {"logprobs": True, "recompute": True},
        {"score_last": 2},
        {"sampling": Sampling(temperature=1, bias=((1, 1),))},
        {"sampling": Sampling(needs_seed=True, banned_phrases=("a b",), min_tokens=1, stop_tokens=(1,), choices=2)},
        {"sampling": Sampling(thinking_budget=ThinkingBudget(tokens=1, start="a", end="b", in_prompt=1))},
    )
]
# The adapter does without these: the first is newer than 0.23, and the others are in no class that could be read.
OPTIONAL = {
    ("metric_labels", "kv_cache_size_tokens"),
    ("response /version", "version"),
    ("response /server_info", "enable_dp_attention"),
    ("response /server_info", "mamba_track_interval"),
}


class Spy(dict):
    """A reply that has whatever is asked of it, and notes the path of each key."""

    def __init__(self, used, kind, path=""):
        self.used, self.kind, self.path = used, kind, path

    def __getitem__(self, key):
        if not isinstance(key, str):
            return [] if isinstance(key, slice) else self
        path = f"{self.path}.{key}".lstrip(".")
        self.used.add((self.kind, path))
        leaves = {"finish_reason": "stop"} if self.kind.endswith("completions") else {"type": "stop"}
        if key in ("choices", "internal_states", "data"):
            return [Spy(self.used, self.kind, path)]
        if key in leaves:
            return leaves[key]
        if key in ("meta_info", "finish_reason", "usage", "logprobs", "metrics", "speculative_decoding"):
            return Spy(self.used, self.kind, path)
        if key == "context_length":
            return None  # so that the fallback is read too
        if key in ("version", "text"):
            return "1"
        return [] if key.endswith(("logprobs", "_ids", "histogram")) or key == "tokens" else 1

    def get(self, key, default=None):
        return self[key]

    def __contains__(self, key):
        return self[key] is not ...

    def __bool__(self):
        return True


class SpyControl:
    def __init__(self, used):
        self.used = used

    def text(self, path):
        self.used.add(("routes", path))
        return ""

    def json(self, path, body=None):
        self.used.add(("routes", path))
        for key, value in (body or {}).items():
            self.used.add((f"request {path}", key))
            if isinstance(value, dict) and key != "logit_bias":  # whose keys are token ids
                self.used.update((f"request {path}", f"{key}.{inner}") for inner in value)
        return Spy(self.used, f"response {path}")


def names_used(kind, version, monkeypatch):
    used = set()

    def parse_metrics(text, names):
        used.update(("metrics", name) for name in names)
        return {"vllm:cache_config_info": [(Labels(), 1)]}

    class Labels(dict):
        def __contains__(self, key):
            return bool(self.get(key))

        def get(self, key, default=""):
            used.add(("metric_labels", key))
            return ""

        def __bool__(self):
            return True

    monkeypatch.setattr({"vllm": vllm, "sglang": sglang}[kind], "parse_metrics", parse_metrics)
    for method in (None, *plugins.installed("engines")[kind].methods):
        server = adapter(kind, method, image=f"{kind}/{kind}-openai:v{version}")
        try:
            server.check()
        except Refusal:
            continue
        flags = server.flags("127.0.0.1", "1")
        used |= {("flags", flag) for flag in flags if flag.startswith("--")}
        used |= {("environment", name) for name in server.environment()}
        for flag, value in pairwise(flags):
            if flag == "--speculative-config":
                used |= {("speculative_keys", key) for key in json.loads(value)}
                used.add(("speculative_methods", json.loads(value)["method"]))
            elif flag == "--speculative-algorithm":
                used.add(("speculative_methods", value))
    client = plugins.installed("engines")[kind].client(SpyControl(used), 3)
    used.add(("routes", client.health_path))
    client.settings("")
    client.counters()
    client.encode_text("a")
    client.encode_chat([{}], [{}])
    client.decode([1])
    for asked in REQUESTS:
        request = client.request(asked)
        client.completion(asked, [(0, client.control.json(request.path, request.body))])
    return used


def unknown_names(release, monkeypatch):
    known = json.loads(release.read_text())
    lists = {name: listed for name, listed in known.items() if isinstance(listed, list)}
    lists["metric_labels"] = known.get("metric_labels", {}).get("vllm:cache_config_info", [])
    for side in ("request", "response"):
        lists |= {f"{side} {route}": keys for route, keys in known[f"{side}_keys"].items()}
    used = names_used(*release.stem.split("-"), monkeypatch)
    assert len(used) > 50
    if release.stem < "vllm-0.29":  # only a reply that has counts of its own is read for them
        used = {(kind, name) for kind, name in used if not name.startswith("metrics")}
    return {(kind, name) for kind, name in used - OPTIONAL if name not in lists.get(kind, ())}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_name_exists_in_the_release(release, monkeypatch):
    # The check sees that the baseline ignores it, and says that it was left out.
    too_old = release.stem.startswith("vllm") and release.stem < "vllm-0.26"
    assert unknown_names(release, monkeypatch) == ({("request /v1/completions", "bad_words")} if too_old else set())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_no_flag_of_the_release_is_taken_for_an_abbreviation_of_another(release, monkeypatch):
    kind, asked = release.stem.partition("-")[0], set()
    monkeypatch.setattr(Engine, "_find", lambda _, *names: asked.add(names))
    for method in (None, *plugins.installed("engines")[kind].methods):
        server = adapter(kind, method)
        server.check(), server.flags("h", "p"), server.gpu_count(), server.context(), server.api_key()
    assert len(asked) > 15
    flags = [Flag(name, None, "args") for name in json.loads(release.read_text())["flags"]]
    misread = {
        flag.written
        for flag in flags
        for names in asked
        if flag.written not in names and flag.is_one_of(names, abbreviated=True)
    }
    # SGLang's own short names for the flags that they begin.
    assert misread <= {"--model", "--speculative-draft-model", "--tp", "--dp"}


@pytest.mark.parametrize(
    ("module", "right", "wrong"),
    [
        (vllm, "--max-num-seqs", "--max-num-seq"),
        (vllm, "return_token_ids", "return_tokens_ids"),
        (vllm, "/detokenize", "/detokenise"),
        (vllm, "vllm:num_preemptions_total", "vllm:num_preemptions"),
        (vllm, "num_speculative_tokens", "num_spec_tokens"),
        (vllm, "cache_salt", "cache_seed"),
        (vllm, "logit_bias", "logits_bias"),
        (vllm, "token_logprobs", "tokens_logprobs"),
        (vllm, "prefix_cache_hits", "prefix_hits"),
        (vllm, "thinking_token_budget", "thinking_budget_tokens"),
        (sglang, "min_new_tokens", "min_output_tokens"),
        (sglang, "sampling_seed", "random_seed"),
        (sglang, "extra_key", "extra_keys"),
        (sglang, "cached_tokens", "cache_tokens"),
        (sglang, '"top_k"', '"topk"'),
        (sglang, "eagle-topk", "eagle-top-k"),
        (sglang, "max_new_tokens", "max_tokens"),
        (sglang, "spec_num_proposed_drafts", "spec_proposed_draft"),
        (sglang, "STANDALONE", "STAND_ALONE"),
    ],
)
def test_a_misspelt_name_is_caught(module, right, wrong, monkeypatch):
    kind = module.__name__.rpartition(".")[2]
    mutant = {"__name__": module.__name__}
    exec(Path(module.__file__).read_text().replace(right, wrong), mutant)
    monkeypatch.setitem(plugins.installed("engines"), kind, mutant[plugins.installed("engines")[kind].__name__])
    mutant["parse_metrics"] = lambda *given: module.parse_metrics(*given)
    newest = [release for release in RELEASES if release.stem.startswith(kind)][-1]
    assert [name for _, name in unknown_names(newest, monkeypatch) if wrong.strip('"') in name]
