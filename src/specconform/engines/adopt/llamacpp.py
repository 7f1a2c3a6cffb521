"""llama-server's flags, and the variables that stand for them."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import ClassVar

from specconform._base.errors import InputError
from specconform.engines.adopt.flags import Flag, whole
from specconform.engines.adopt.server import Reader, Table, end_of
from specconform.engines.llamacpp.engine import LlamaCppEngine

_DEFAULT_QUANT = "Q4_K_M"
# Each flag's spellings, and what follows LLAMA_ARG_ in its variables.
_FLAGS = {
    "--model -m": "MODEL",
    "--model-url -mu --docker-repo -dr": "MODEL_URL DOCKER_REPO",
    "--hf-repo -hf -hfr": "HF_REPO",
    "--hf-file -hff": "HF_FILE",
    "--ctx-size -c": "CTX_SIZE",
    "--parallel -np": "N_PARALLEL",
    "--kv-unified -kvu": "",
    "--n-gpu-layers -ngl --gpu-layers": "N_GPU_LAYERS",
    "--split-mode -sm": "SPLIT_MODE",
    "--tensor-split -ts": "TENSOR_SPLIT",
    "--spec-type": "SPEC_TYPE",
    "--model-draft -md --spec-draft-model": "MODEL_DRAFT SPEC_DRAFT_MODEL",
    "--hf-repo-draft -hfd -hfrd --spec-draft-hf": "HFD_REPO SPEC_DRAFT_HF_REPO",
    "--spec-draft-n-max --draft-max --draft --draft-n": "DRAFT_MAX SPEC_DRAFT_N_MAX",
    "--spec-draft-p-min --draft-p-min": "DRAFT_P_MIN SPEC_DRAFT_P_MIN",
    "--spec-ngram-simple-size-m --spec-ngram-size-m": "",
    "--spec-ngram-simple-size-n --spec-ngram-size-n": "",
    "--host": "HOST",
    "--port": "PORT",
    "--api-prefix": "API_PREFIX",
    "--api-key-file": "API_KEY_FILE",
    "--ssl-key-file": "SSL_KEY_FILE",
    "--ssl-cert-file": "SSL_CERT_FILE",
}
_VARIABLES = {f"LLAMA_ARG_{name}": flag.split()[0] for flag, names in _FLAGS.items() for name in names.split()}
_OF_A_DRAFT = re.compile(r"--spec-.*|.*draft.*|-(ngl|dev|ctk|ctv|t|tb|ot|cmoe|ncmoe|c|C|Cr|Cb)d")
# The flag that limits a draft of each other kind of lookup, and its default.
_LOOKUP_SIZES = {
    "ngram-mod": ("--spec-ngram-mod-n-max", 64),
    "ngram-map-k": ("--spec-ngram-map-k-size-m", 48),
    "ngram-map-k4v": ("--spec-ngram-map-k4v-size-m", 48),
    "ngram-simple": ("--spec-ngram-simple-size-m", 48),
}
# Each setting's flags, and what follows general.sampling. in a GGUF file's metadata.
_SAMPLING = {
    "temperature": ("--temp --temperature", "temp"),
    "top_k": ("--top-k", "top_k"),
    "top_p": ("--top-p", "top_p"),
    "min_p": ("--min-p", "min_p"),
    "repetition_penalty": ("--repeat-penalty", "penalty_repeat"),
    "presence_penalty": ("--presence-penalty", ""),
    "frequency_penalty": ("--frequency-penalty", ""),
}
_GENERAL_METADATA_BYTES = 2**20  # it comes before the vocabulary


class LlamaCppReader(Reader):
    kind = "llamacpp"
    adapter = LlamaCppEngine
    image = r"llama[._-]?(cpp|server)"
    telltale = r"-ngl$|--n-gpu-layers|--spec-type|.*\.gguf$|LLAMA_ARG_"
    known = (*_FLAGS, "--hf-token -hft")
    left_out = (
        *("--host", "--port", "--api-prefix", "--api-key", "--api-key-file", "--ssl-key-file", "--ssl-cert-file"),
        *("--log-disable", "--sleep-idle-seconds"),
    )
    uses_argparse = False
    sampling_defaults: ClassVar[Mapping[str, float]] = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}

    @staticmethod
    def program_end(words: Sequence[str]) -> int | None:
        return end_of(words, r"llama-server(-[\w.-]+|\.exe)?") or end_of(words, r"tools\.sh", then="--server")

    def read(self) -> None:
        flags, adopted = self.flags, self.adopted
        for name in [name for name in self.env if name in _VARIABLES]:
            flags.rest.insert(0, flags.flag(_VARIABLES[name], [self.env.pop(name)]))
        flags.rest = [flag for flag in flags.rest if flag.name not in _VARIABLES.values() or self._is_last(flag)]
        if flags.has("--rpc"):
            self.refuse_several_nodes("--rpc")
        if flags.has("--model-url"):
            raise InputError("a matrix takes no model from a URL or a registry; download it, and give it with -m")
        adopted.model = self._weights("path", "--model", "--hf-repo", flags.take("--hf-file"))
        if not adopted.model["path"] and flags.has("--models-dir", "--models-preset"):
            raise InputError("this is a router for several models; give init the flags of one of them, with -m")
        self._read_sizes()
        self._read_devices()
        adopted.draft = self._draft()
        theirs = flags.take_all(lambda flag: _OF_A_DRAFT.fullmatch(flag.name))
        env = {name: self.env.pop(name) for name in list(self.env) if re.match(r"LLAMA_ARG_.*(DRAFT|SPEC_)", name)}
        if adopted.draft:
            adopted.draft |= {"args": [word for flag in theirs for word in flag.words], "env": env}
        else:
            adopted.left_out += [*(flag.typed for flag in theirs), *env]

    def sampling(self) -> Iterator[tuple[str, object]]:
        if file := self.launch.host_path(self.adopted.model["path"]):
            yield "the GGUF file's metadata", _sampling_in(Path(file))
        settings = {flag: key for key, (flags, _) in _SAMPLING.items() for flag in flags.split()}
        given = {
            settings[flag.name]: flag.values[0] for flag in self.flags.rest if flag.name in settings and flag.values
        }
        yield "its flags", {"top_k": self.env.get("LLAMA_ARG_TOP_K")} | given

    def _is_last(self, flag: Flag) -> bool:
        """Each --spec-type adds to those before it; of the other flags the last counts."""
        return flag.name == "--spec-type" or flag is [each for each in self.flags.rest if each.name == flag.name][-1]

    def _weights(self, key: str, file_flag: str, repo_flag: str, file_in_repo: str | None = None) -> Table:
        path, (repo, _, quant) = self.flags.take(file_flag), (self.flags.take(repo_flag) or "").partition(":")
        if not repo:
            return {key: path}
        if file := file_in_repo or path:
            quant = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", PurePath(file).name)
        if not quant:
            self.say(f"{repo} has no quant, so it got {_DEFAULT_QUANT}, which llama.cpp looks for first.")
        return {key: repo, "quant": quant or _DEFAULT_QUANT}

    def _read_sizes(self) -> None:
        """The matrix's context is one request's, and -c is that of all slots."""
        flags, engine = self.flags, self.adopted.engine
        total, slots = flags.count("--ctx-size"), flags.count("--parallel")
        unified = flags.has("--kv-unified", "--kv-unified-per-slot") or "LLAMA_ARG_KV_UNIFIED" in self.env
        if total and slots and not total % slots and not unified:
            engine["context"] = total // slots
            flags.take("--ctx-size")
        engine["max_sequences"] = flags.number("--parallel")
        if total is None and not flags.has("--ctx-size", "--kv-unified-per-slot"):
            self.say("With no -c, the run chooses a small context; set context to the length that you serve.")

    def _read_devices(self) -> None:
        flags, container = self.flags, self.launch.container
        layers = flags.value("--n-gpu-layers")
        if layers == "0" or (container and re.search(r"llama\.cpp:(server|full)(-b\d+)?(@|$)", container.image)):
            self.adopted.device = "cpu"
            return
        if layers is None:
            self.say("With no -ngl, the run puts every layer on the GPU.")
        visible = self.env.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1
        shares = len(re.findall(r"[\d.]+", flags.value("--tensor-split") or ""))
        cards = shares or max(visible, (container and container.gpus) or 1)
        if cards > 1 and flags.value("--split-mode") != "none":
            self.adopted.engine["tensor_parallel"] = cards
            if not flags.has("--split-mode"):
                flags.rest.append(flags.flag("--split-mode", ["layer"]))  # the engine's default, and not the run's

    def _draft(self) -> Table:
        flags = self.flags
        types = [name for flag in flags.rest if flag.name == "--spec-type" for name in "".join(flag.values).split(",")]
        types = [name for name in types if name != "none"] + ["ngram-mod"] * flags.has("--spec-default")
        weights = self._weights("model", "--model-draft", "--hf-repo-draft")
        drafting = [name for name in types if not name.startswith("ngram-")]
        if not types and not weights["model"]:
            return {}
        if drafting or weights["model"]:
            method = self.method({"mtp": "draft-mtp"}.get(drafting[0], drafting[0])) if drafting else "draft"
            k: int | str | None = flags.take("--spec-draft-n-max")
            if not flags.has("--spec-draft-p-min"):
                self.say("--spec-draft-p-min became 0, so that every draft has k tokens; older builds default to 0.75.")
        else:
            method, k = "ngram", self._lookup_size(types[0])
        if types in ([], [self.adapter.methods[method]]):
            flags.take("--spec-type")
        return {"method": method, "k": whole(k) or k, **weights}

    def _lookup_size(self, kind: str) -> int | str | None:
        flag, default = _LOOKUP_SIZES.get(kind, ("", None))
        simple, _ = _LOOKUP_SIZES["ngram-simple"]
        k, limit = self.flags.value(flag), self.flags.take("--spec-draft-n-max")
        if self.flags.take(simple) and flag != simple:
            self.adopted.left_out.append(simple)
        if limit:
            self.say("Left out --spec-draft-n-max: the run limits a lookup by its own size flag.")
        if flag != simple:
            self.say(f"--spec-type {kind} stays in the draft's args with its own sizes, so k only names the case.")
        elif not self.flags.has("--spec-ngram-simple-size-n"):
            self.say(
                "The lookup matches at most 3 tokens; for the engine's 12, add --spec-ngram-simple-size-n to args."
            )
        return k or default


def _sampling_in(path: Path) -> Table:
    import gguf

    with contextlib.suppress(OSError, ValueError, LookupError):  # the server will say what is wrong with the file
        if path.is_file():
            with path.open("rb") as file:
                present = b"general.sampling." in file.read(_GENERAL_METADATA_BYTES)
            fields = gguf.GGUFReader(path).fields if present else {}  # it takes seconds
            found = {key: fields.get(f"general.sampling.{name}") for key, (_, name) in _SAMPLING.items()}
            return {key: field.contents() for key, field in found.items() if field}
    return {}
