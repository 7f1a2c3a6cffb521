"""SGLang's flags."""

from collections.abc import Iterator, Sequence

from specconform._base.errors import InputError
from specconform.engines.adopt.flags import whole
from specconform.engines.adopt.server import Reader, Table, end_of
from specconform.engines.sglang import SglangEngine

_KEYS = {
    "context": "--context-length",
    "max_sequences": "--max-running-requests",
    "tensor_parallel": "--tp-size --tensor-parallel-size",
    "memory_share": "--mem-fraction-static",
}
_SIZES = ("num-steps", "num-draft-tokens", "dflash-block-size", "dspark-block-size")
_OF_A_DRAFT = ("--speculative-", "--no-speculative-", "--enable-multi-layer-eagle", "--enable-linear-replayssm-spec")


class SglangReader(Reader):
    kind = "sglang"
    adapter = SglangEngine
    image = "sglang"
    telltale = r"--(speculative-algo|model-path|mem-fraction)"
    known = (
        *("--model-path --model", "--revision", "--config", "--device", *_KEYS.values()),
        *("--nnodes", "--node-rank", "--disaggregation-mode", "--speculative-algorithm"),
        # The last was a sound abbreviation in older releases, and lives on in recipes.
        "--speculative-draft-model-path --speculative-draft-model --speculative-draft",
        "--speculative-draft-model-revision",
        *(f"--speculative-{size}" for size in (*_SIZES, "eagle-topk", "ngram-max-bfs-breadth")),
    )
    left_out = (
        *("--host", "--port", "--api-key", "--admin-api-key", "--base-gpu-id", "--gpu-id-step", "--grpc-mode"),
        *("--ssl-keyfile", "--ssl-keyfile-password", "--ssl-certfile", "--ssl-ca-certs", "--enable-ssl-refresh"),
    )

    @staticmethod
    def program_end(words: Sequence[str]) -> int | None:
        return end_of(words, r"sglang[./]launch_server(\.py)?") or end_of(words, "sglang", then="serve")

    def read(self) -> None:
        flags, adopted = self.flags, self.adopted
        if (flags.count("--nnodes") or 1) > 1:
            self.refuse_several_nodes("--nnodes")
        if flags.value("--disaggregation-mode") not in (None, "null"):
            self.refuse_several_nodes("--disaggregation-mode")
        if flags.value("--device") == "cpu":
            adopted.device = str(flags.take("--device"))
        adopted.engine |= {key: flags.number(names.split()[0]) for key, names in _KEYS.items()}
        if (algorithm := (flags.take("--speculative-algorithm") or "NONE").upper()) != "NONE":
            adopted.draft = self._draft(self.method(algorithm))
        else:
            adopted.left_out += [flag.typed for flag in flags.take_all(lambda flag: flag.name.startswith(_OF_A_DRAFT))]
        revision = flags.take("--revision")
        adopted.model = {"path": flags.take("--model-path") or flags.take_positional(), "revision": revision}

    def sampling(self) -> Iterator[tuple[str, object]]:
        if self.flags.value("--sampling-defaults") != "openai":
            yield from self.generation_config()
        yield from self.json_flag("--preferred-sampling-params")

    def _draft(self, method: str) -> Table:
        flags = self.flags
        model, revision = (flags.take(f"--speculative-draft-model-{part}") for part in ("path", "revision"))
        if method == "eagle" and not model:
            method = "mtp"
            self.say("EAGLE with no drafter became the method mtp, which is passed as NEXTN; SGLang treats them alike.")
        if method == "ngram" and model:
            self.say("Left out --speculative-draft-model-path: the method ngram uses no drafter.")
            model = None
        k = self._k(method)
        args = [word for flag in flags.take_all(lambda flag: flag.name.startswith(_OF_A_DRAFT)) for word in flag.words]
        return {"method": method, "k": k, "model": model, "revision": revision, "args": args}

    def _k(self, method: str) -> int | None:
        width = f"--speculative-{'ngram-max-bfs-breadth' if method == 'ngram' else 'eagle-topk'}"
        is_tree = (self.flags.count(width) or 1) > 1
        if method == "ngram" and not self.flags.has(width):
            self.say(f"{width} became 1, so that a draft is one chain of k tokens; SGLang's default is 10.")
        if self.flags.count(width) == 1:
            self.flags.take(width)
        # In a tree, k is the depth, and the number of tokens stays as it is.
        tree_tokens = self.flags.count("--speculative-num-draft-tokens") if is_tree else None
        sizes = {size: self._size(size) for size in _SIZES if not (is_tree and size == "num-draft-tokens")}
        steps, tokens = sizes["num-steps"], sizes["dflash-block-size"] or sizes.get("num-draft-tokens") or tree_tokens
        by_tokens = tokens and max(tokens - 1, 1)
        if method in ("dflash", "dspark", "ngram"):
            if steps:
                self.say(f"Left out --speculative-num-steps: the method {method} has no use for it.")
            k = sizes["dspark-block-size"] or by_tokens
        else:
            k = steps or by_tokens
        if k and tokens and tokens != k + 1 and not is_tree:
            self.say(
                f"--speculative-num-draft-tokens {tokens} became {k + 1}: a chain of k = {k} verifies k + 1 tokens."
            )
        return k

    def _size(self, size: str) -> int | None:
        if (text := self.flags.take(f"--speculative-{size}")) and whole(text) is None:
            raise InputError(f"--speculative-{size} needs a whole number, and has {text!r}")
        return whole(text)
