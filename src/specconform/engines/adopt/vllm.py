"""vLLM's flags."""

import json
from collections.abc import Iterator, Sequence

from specconform._base.errors import InputError
from specconform._recipes.documents import at
from specconform._recipes.launch import PLACEHOLDER, UNKNOWN
from specconform.engines.adopt.flags import whole
from specconform.engines.adopt.server import Reader, Table, end_of
from specconform.engines.vllm import VllmEngine

_SPECULATIVE = "--speculative-config"
_OVERRIDE = "--override-generation-config"
_SHORT = {"method": "--spec-method", "model": "--spec-model", "num_speculative_tokens": "--spec-tokens"}
_KEYS = {
    "context": "--max-model-len",
    "max_sequences": "--max-num-seqs",
    "tensor_parallel": "--tensor-parallel-size -tp",
    "memory_share": "--gpu-memory-utilization --device-memory-utilization",
}
_NGRAM = ("ngram", "[ngram]", "ngram_gpu")
_REMOVED = ("--speculative-model", "--num-speculative-tokens")
_PART_OF_MANY = ("--headless", "--data-parallel-rank", "--data-parallel-start-rank", "--data-parallel-hybrid-lb")
# Switches that have no --no- form.
_PLAIN_SWITCHES = ("disable-log-stats", "headless", "grpc", "aggregate-engine-logging", "disable-log-requests")


class VllmReader(Reader):
    kind = "vllm"
    adapter = VllmEngine
    image = "vllm"
    telltale = r"--(speculative.config|max.model.len|gpu.memory.utilization|max.num.seqs)|VLLM_"
    known = (
        *("--model", "--revision", "--config", f"{_SPECULATIVE} -sc", *_SHORT.values(), *_KEYS.values()),
        *("--nnodes -n", "--node-rank -r", "--headless", "--data-parallel-size -dp", "--data-parallel-size-local -dpl"),
        *("--data-parallel-rank -dpn", "--data-parallel-start-rank -dpr", "--data-parallel-hybrid-lb -dph"),
    )
    left_out = (
        *("--host", "--port", "--uds", "--disable-log-stats", "--api-key", "--hf-token", "--device-ids", "--grpc"),
        *("--ssl-keyfile", "--ssl-certfile", "--ssl-ca-certs", "--ssl-cert-reqs", "--enable-ssl-refresh"),
    )

    @staticmethod
    def program_end(words: Sequence[str]) -> int | None:
        module = end_of(words, r"vllm[./]entrypoints[./](openai|launchers)[./]api_server(\.py)?")
        return module or end_of(words, r"vllm([@=][\w.=]+|\.entrypoints\.cli\.main)?", then="serve")

    def negates(self, key: str) -> bool:
        return key not in _PLAIN_SWITCHES

    def read(self) -> None:
        flags, adopted = self.flags, self.adopted
        local = flags.count("--data-parallel-size-local")
        several = [name for name in _PART_OF_MANY if flags.has(name)]
        several += ["--nnodes"] * ((flags.count("--nnodes") or 1) > 1)
        several += ["--data-parallel-size-local"] * (local not in (None, flags.count("--data-parallel-size") or 1))
        if several:
            self.refuse_several_nodes(several[-1])
        if flags.has(*_REMOVED):
            raise InputError(f"vLLM no longer has {' or '.join(_REMOVED)}; write {_SPECULATIVE} instead")
        adopted.engine |= {key: flags.number(names.split()[0]) for key, names in _KEYS.items()}
        config, named, revision = self._speculative_config(), flags.take("--model"), flags.take("--revision")
        path = flags.positional.pop(0) if flags.positional else named or flags.take_positional()
        adopted.model = {"path": path, "revision": revision}
        if config := self._of_speculator(config):
            adopted.draft = self._draft(config)

    def _speculative_config(self) -> Table:
        text = self.flags.take(_SPECULATIVE) or "{}"
        try:
            config = json.loads(text) or {}
            if not isinstance(config, dict):
                raise ValueError("it has no braces")
        except ValueError as error:
            hint = f"set {unset[1]}, and run init again" if (unset := PLACEHOLDER.search(text)) else "check its quotes"
            hint = "it comes from a command, and init runs none" if UNKNOWN in text else hint
            raise InputError(f"{_SPECULATIVE} is not followed by a JSON object: {error}; {hint}") from None
        for key, short in _SHORT.items():
            if (value := self.flags.take(short)) is not None:
                config[key] = _json_or_text(value)
        for name in dict.fromkeys(flag.name for flag in self.flags.rest if flag.name.startswith(f"{_SPECULATIVE}.")):
            *parents, key = name.replace("-", "_").split(".")[1:]
            table = config
            for parent in parents:
                table[parent] = table[parent] if isinstance(table.get(parent), dict) else {}
                table = table[parent]
            table[key] = _json_or_text(self.flags.take(name) or "")
        return config

    def _of_speculator(self, config: Table) -> Table:
        """Given a speculators checkpoint as its model, vLLM serves the verifier, with the checkpoint as its drafter."""
        model = self.adopted.model
        checkpoint = self.json_of(model["path"] or "", "config.json", model["revision"])
        speculators = at(checkpoint, "speculators_config")
        if not isinstance(verifier := at(speculators, "verifier", "name_or_path"), str):
            if checkpoint is None and "speculator" in (model["path"] or "").rpartition("/")[2].lower():
                raise InputError(
                    f"{model['path']} looks like a speculators checkpoint, whose baseline would speculate too; "
                    f'serve its verifier, and give it as "model" in {_SPECULATIVE}'
                )
            return config
        self.say(f"{model['path']} is a speculators checkpoint, so it became the draft, and its verifier the model.")
        proposals = at(speculators, "proposal_methods")
        k = at(proposals[0], "speculative_tokens") if isinstance(proposals, list) and proposals else None
        self.adopted.model = {"path": verifier}
        method = at(checkpoint, "speculators_model_type") or at(speculators, "algorithm")
        fixed = {"method": method, "model": model["path"], "revision": model["revision"]}
        return {"num_speculative_tokens": k} | config | fixed

    def sampling(self) -> Iterator[tuple[str, object]]:
        folder = self.flags.value("--generation-config") or "auto"
        if folder != "vllm":
            yield from self.generation_config(None if folder == "auto" else folder)
        dotted = (flag for flag in self.flags.rest if flag.name.startswith(f"{_OVERRIDE}.") and flag.values)
        yield from self.json_flag(_OVERRIDE)
        yield _OVERRIDE, {flag.name.partition(".")[2].replace("-", "_"): flag.values[0] for flag in dotted}

    def _draft(self, config: Table) -> Table:
        k, model = config.pop("num_speculative_tokens", None), config.pop("model", None)
        theirs = config.get("method") or ("ngram" if model in _NGRAM else None)
        if theirs is None and not model:
            raise InputError(f'{_SPECULATIVE} names neither a "method" nor a "model"')
        if theirs is None:
            name = str(model).lower()
            method = next((each for each in ("eagle3", "eagle", "dflash", "dspark", "mtp") if each in name), "draft")
            config["method"] = None
            self.say(f"No method is given, so vLLM infers it, as in your deployment; {method} only names the case.")
        else:
            method = "ngram" if theirs in _NGRAM else "mtp" if str(theirs).endswith("mtp") else self.method(str(theirs))
            if theirs == self.adapter.methods[method]:
                config.pop("method", None)
        if method in ("ngram", "suffix") and model:
            self.say(f'Left out "model" of {_SPECULATIVE}: the method {method} uses no drafter.')
            model = None
        draft = {"method": method, "k": whole(k) or k, "model": model}
        draft["revision"] = config.pop("revision", None) if model else None
        return draft | {"args": [_SPECULATIVE, json.dumps(config)] if config else []}


def _json_or_text(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value
