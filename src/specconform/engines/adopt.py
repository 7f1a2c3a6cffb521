"""Reads an operator's own vLLM or SGLang command line, as the tables of a matrix."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from specconform._base.errors import InputError
from specconform._base.secrets import is_secret_name
from specconform.engines.sglang import SglangEngine
from specconform.engines.vllm import VllmEngine

Table = dict[str, Any]
_VLLM_ALIASES = {"ngram_gpu": "ngram"}

# The command line that `specconform init` starts from when it is given none.
EXAMPLE = (
    *("docker", "run", "${VLLM_IMAGE:-vllm/vllm-openai:v0.35.0}", "Qwen/Qwen3-1.7B", "--max-model-len", "4096"),
    *("--speculative-config", '{"method": "draft_model", "model": "Qwen/Qwen3-0.6B", "num_speculative_tokens": 3}'),
)


@dataclass
class Adopted:
    kind: str
    engine: Table
    model: Table = field(default_factory=dict)
    draft: Table = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


class _Flags:
    """A command line that shrinks as its flags are taken."""

    def __init__(self, words: Sequence[str]) -> None:
        self.rest = list(words)

    def take(self, *names: str) -> str | None:
        value, index = None, 0
        while index < len(self.rest):
            name, equals, inline = self.rest[index].partition("=")
            if name.replace("_", "-") not in names:
                index += 1
                continue
            if not equals and index + 1 == len(self.rest):
                raise InputError(f"the command line ends at {name}, which needs a value")
            value = inline if equals else self.rest[index + 1]
            del self.rest[index : index + (1 if equals else 2)]
        return value

    def take_all(self, *prefixes: str) -> list[str]:
        """Each flag that starts so, with every value up to the next flag."""
        taken: list[str] = []
        kept: list[str] = []
        into = kept
        for word in self.rest:
            if word.startswith("-"):
                into = taken if word.startswith(prefixes) else kept
            into.append(word)
        self.rest = kept
        return taken

    def take_positional(self) -> str | None:
        return self.rest.pop(0) if self.rest and not self.rest[0].startswith("-") else None

    def number(self, *names: str) -> int | float | None:
        """A value such as 32k or auto stays among the engine's own arguments."""
        value = self.take(*names)
        if value is not None and not re.fullmatch(r"\d*\.?\d+", value):
            self.rest += [names[0], value]
            return None
        return None if value is None else int(value) if value.isdigit() else float(value)


def adopt(words: Sequence[str]) -> Adopted:
    env, words = {}, list(words)
    while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
        env[setting[1]] = f"${{{setting[1]}}}" if is_secret_name(setting[1]) else setting[2]
        words.pop(0)
    adopted, flags = _split(words)
    secret = [name for word in flags.rest if word.startswith("--") and is_secret_name(name := word.partition("=")[0])]
    for name in ("--host", "--port"):
        if flags.take(name) is not None:
            adopted.left_out.append(name)
    for name in dict.fromkeys(secret):
        flags.take_all(name)
        adopted.left_out.append(name)
    (_read_vllm if adopted.kind == "vllm" else _read_sglang)(adopted, flags)
    if not adopted.model["path"]:
        raise InputError("the command line names no model")
    if env.pop("CUDA_VISIBLE_DEVICES", None) is not None:
        adopted.left_out.append("CUDA_VISIBLE_DEVICES")
    adopted.engine |= {"args": flags.rest, "env": env}
    return adopted


def _split(words: list[str]) -> tuple[Adopted, _Flags]:
    if words[:2] == ["docker", "run"]:
        for index, word in enumerate(words):
            if found := re.search(r"/(vllm|sglang)[\w.-]*(:[\w.-]+)?(@sha256:\w+)?\}?$", word):
                if word.startswith(("/", ".", "~", "-")) or "=" in word or ":/" in word:
                    continue  # a mount or a setting
                rest = words[index + 1 :]
                start = next((at + 1 for at, each in enumerate(rest) if each in ("serve", "sglang.launch_server")), 0)
                options = ["Docker's own options"] if index > 2 else []
                return Adopted(found[1], {"image": word}, left_out=options), _Flags(rest[start:])
    for index, word in enumerate(words):
        kind = {"serve": PurePath(words[index - 1]).name, "sglang.launch_server": "sglang"}.get(word)
        if kind in ("vllm", "sglang"):
            return Adopted(kind, {"command": words[: index + 1]}), _Flags(words[index + 1 :])
    raise InputError(
        "the command line is none of `vllm serve`, `sglang serve`, `python -m sglang.launch_server`, "
        "or `docker run` with an image of theirs"
    )


def _read_vllm(adopted: Adopted, flags: _Flags) -> None:
    path = flags.take("--model") or flags.take_positional()
    adopted.model = {"path": path, "revision": flags.take("--revision")}
    adopted.engine |= {
        "context": flags.number("--max-model-len"),
        "max_sequences": flags.number("--max-num-seqs"),
        "tensor_parallel": flags.number("--tensor-parallel-size", "-tp"),
        "memory_share": flags.number("--gpu-memory-utilization"),
    }
    if "--disable-log-stats" in flags.rest:
        flags.rest.remove("--disable-log-stats")
        adopted.left_out.append("--disable-log-stats")
    try:
        config = dict(json.loads(flags.take("--speculative-config", "-sc") or "{}"))
    except (ValueError, TypeError) as error:
        raise InputError(f"--speculative-config is not followed by a JSON object: {error}; check its quotes") from error
    short_flags = {"method": "--spec-method", "model": "--spec-model", "num_speculative_tokens": "--spec-tokens"}
    for key, short in short_flags.items():
        if (value := flags.take(short)) is not None:
            config[key] = _json_or_text(value)
    words = flags.take_all("--speculative-config.", "--speculative_config.", "-sc.")
    dotted = [part for word in words for part in word.split("=", 1)]
    for flag, value in zip(dotted[::2], dotted[1::2], strict=False):
        config[flag.partition(".")[2].replace("-", "_")] = _json_or_text(value)
    if not config:
        return
    theirs = str(config.get("method"))
    method = "mtp" if theirs.endswith("mtp") else _ours(VllmEngine.methods, _VLLM_ALIASES.get(theirs, theirs))
    if theirs == VllmEngine.methods[method]:
        del config["method"]
    adopted.draft = {"method": method, "k": config.pop("num_speculative_tokens", None)}
    adopted.draft |= {key: config.pop(key, None) for key in ("model", "revision")}
    adopted.draft["args"] = ["--speculative-config", json.dumps(config)] if config else []


def _json_or_text(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value


def _read_sglang(adopted: Adopted, flags: _Flags) -> None:
    path = flags.take("--model-path", "--model") or flags.take_positional()
    adopted.model = {"path": path, "revision": flags.take("--revision")}
    adopted.engine |= {
        "context": flags.number("--context-length"),
        "max_sequences": flags.number("--max-running-requests"),
        "tensor_parallel": flags.number("--tp-size", "--tensor-parallel-size", "--tp"),
        "memory_share": flags.number("--mem-fraction-static"),
    }
    if not (algorithm := flags.take("--speculative-algorithm", "--speculative-algo")):
        return
    draft: Table = {"method": _ours(SglangEngine.methods, algorithm.upper()), "args": []}
    draft["model"] = flags.take("--speculative-draft-model-path", "--speculative-draft-model")
    draft["revision"] = flags.take("--speculative-draft-model-revision")
    steps = flags.number("--speculative-num-steps", "--speculative-dspark-block-size")
    width = flags.number("--speculative-eagle-topk") or 1
    tokens = flags.number("--speculative-num-draft-tokens", "--speculative-dflash-block-size")
    draft["k"] = steps or (tokens and tokens - 1)
    if width > 1 and tokens:  # a tree: k is its depth
        draft["args"] = ["--speculative-eagle-topk", str(width), "--speculative-num-draft-tokens", str(tokens)]
    if draft["method"] == "eagle" and not draft["model"]:
        draft["method"] = "mtp"
    draft["args"] += flags.take_all("--speculative-")
    adopted.draft = draft


def _ours(methods: dict[str, str], theirs: str) -> str:
    for ours, name in methods.items():
        if name == theirs:
            return ours
    known = ", ".join(methods.values())
    raise InputError(f"the command line's speculative method must be one of {known}; it is {theirs}")
