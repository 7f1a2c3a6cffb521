"""Builds evidence for the tests of checks, and opens the runs that were recorded on a GPU."""

import tarfile
import tomllib
from pathlib import Path

from harness import CORE, toy_matrix

from specconform._evidence.run import Arms, PromptSet, Recording, ServerRecord, ServerSettings
from specconform._evidence.traffic import Reply, SpecDecodeCounts, Traffic
from specconform._matrix.matrix import Matrix

STORED = Path(__file__).parent / "stored"
DRAFTED = SpecDecodeCounts(steps=10, proposed=30, accepted=20)


def reply(name="p", **fields):
    return Reply(**{"prompt_id": name, "prompt_tokens": 5, "max_tokens": 64, "count": 64, "seconds": 1} | fields)


def traffic(replies, concurrency=1, drafts=DRAFTED, **fields):
    return Traffic(concurrency=concurrency, replies=tuple(replies), drafts=drafts, **fields)


def recorded(evidence, **fields):
    return Recording(**{"evidence": evidence, "finished": evidence is not None and "fault" not in fields} | fields)


def server(kv_tokens=None):
    sets = {name: PromptSet(label=name, model_written=False, digest="") for name in ("chat", "code", "repetitive")}
    return ServerRecord(id="s", settings=ServerSettings(version="1", context=64, kv_tokens=kv_tokens), prompt_sets=sets)


def arms(ours, theirs=None, **fields):
    ours, theirs = (each if isinstance(each, Recording) else recorded(each) for each in (ours, theirs))
    return Arms(ours, theirs, **{"server": server(), "baseline_server": server()} | fields)


def case(checks="", method="draft", checks_on=CORE):
    text = toy_matrix(f"[checks]\n{checks}", workloads="", checks=checks_on)
    if method == "ngram":
        text = text.replace('method = "draft"\nmodel = "toy.gguf"', 'method = "ngram"')
    (only,) = Matrix.restore(Path("matrix.toml"), tomllib.loads(text)).cases.values()
    return only


def found(judgement, arm="speculative"):
    """The count of each finding."""
    return {finding.code: finding.count for finding in judgement.findings if finding.arm == arm}


def warned(judgement):
    return [finding.code for finding in judgement.warnings]


def unpack(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name
