"""Tells which command is a server, and of which engine."""

import re
from dataclasses import dataclass
from pathlib import Path

from specconform._base.errors import InputError
from specconform._recipes.launch import UNKNOWN, Launch, program_of
from specconform._recipes.wrappers import KEPT
from specconform.engines.adopt.llamacpp import LlamaCppReader
from specconform.engines.adopt.server import Reader
from specconform.engines.adopt.sglang import SglangReader
from specconform.engines.adopt.vllm import VllmReader

_READERS: tuple[type[Reader], ...] = (VllmReader, SglangReader, LlamaCppReader)
_OTHER_ENGINES = {
    "TensorRT-LLM": r"trtllm|tensorrt.llm",
    "Ollama": r"\bollama\b",
    "Text Generation Inference": r"text-generation-(launcher|inference)",
    "LMDeploy": r"\blmdeploy\b",
    "Dynamo": r"\bdynamo\.\w+",
    "The server of llama-cpp-python": r"llama_cpp\.server",
}
# These only mention a server.
_MENTIONS = re.compile(
    r"p?grep|pkill|pidof|killall|ps|which|type|hash|ls|cp|mv|ln|rm|chmod|chown|install|cmake|make|ninja|ldd|git|curl"
    r"|wget|tail|cat|tee|sed|awk|find|file|mkdir|touch|systemctl|journalctl|logger|log|tar|strip"
)
_ELSEWHERE = ("ssh", "srun", "mpirun", "mpiexec", "torchrun", "kubectl", "docker", "podman", "ray")
_NO_SERVER = ("--help", "-h", "--version", "--list-devices")


@dataclass(frozen=True)
class Server:
    reader: type[Reader]
    program: list[str]  # empty if the image's entry point is the server
    arguments: list[str]


def server_in(launch: Launch) -> Server | None:
    words = launch.words
    if set(_NO_SERVER).intersection(words[-1:]) or (words and _MENTIONS.fullmatch(program_of(words[0]))):
        return None
    if words and program_of(words[0]) in ("docker", "podman") and "exec" not in words[:3]:
        return None
    for reader in _READERS:
        if (end := reader.program_end(words)) and not words[0].startswith("-"):
            return Server(reader, words[:end], words[end:])
    return (
        _entry_point(launch)
        if launch.container and not (launch.container.has_entry_point or launch.in_script)
        else None
    )


def _entry_point(launch: Launch) -> Server | None:
    """The image's own, known by the image's name or by what it is given."""
    assert launch.container
    words, image = launch.words, launch.container.image
    by_name = [reader for reader in _READERS if re.search(reader.image, image, re.IGNORECASE)]
    by_flag = [reader for reader in _READERS if any(re.match(reader.telltale, word) for word in words)]
    by_variable = [LlamaCppReader] if any(name.startswith("LLAMA_ARG_") for name in launch.env) else []
    if _other_engine([launch]) or not (readers := by_flag[::-1] + by_variable + by_name):
        return None
    reader = next((each for each in by_name if each in by_flag), by_name[-1] if by_name else readers[0])
    if words[:1] == ["serve"] and reader is not LlamaCppReader:
        return Server(reader, [reader.kind, "serve"], words[1:])
    if words[:1] in (["--server"], ["-s"]) and reader is LlamaCppReader and ":full" in image:
        return Server(reader, ["/app/llama-server"], words[1:])
    if not words:
        return Server(reader, [], words) if by_variable else None
    is_model = reader is VllmReader and re.search(r"/|\$\{", words[0]) and not words[0].endswith((".sh", ".py"))
    return Server(reader, [], words) if is_model or words[0].startswith("-") else None


def check_wrapper(program: list[str]) -> str | None:
    """A note on a word before the server that we do not know."""
    first = program_of(program[0]) if program else ""
    if first in _ELSEWHERE:
        raise InputError(
            f"{first} starts the server where a run can neither reach nor stop it; give init the server's own command, "
            "after `docker run IMAGE` if it needs one, or attach with url and baseline_url"
        )
    if not first or first in KEPT or re.match(r"python|vllm|sglang|llama-server|tools\.sh|\$\{", first):
        return None
    return f"{first} stays in front of the server. It must pass the flags on, and run the server as its own child."


def name_of(launch: Launch) -> str:
    """A command's arguments may hold anything, so they are never shown."""
    if launch.container and not launch.in_script:
        return f"the container of {launch.container.image}"
    first = launch.words[0] if launch.words else ""
    if re.match(r"--?[a-zA-Z]", first):
        return f"{first.partition('=')[0]} ({launch.place}: the line before it does not continue, so no server gets it)"
    if re.fullmatch(r"(python[\d.]*|bash|sh) [\w./+-]+\.(py|sh)", script := " ".join(launch.words[:2])):
        return f"the command {script}"
    # A word alone on its line may be a flag's value that lost its backslash.
    is_program = re.fullmatch(r"[\w./+-]+" if launch.words[1:] else r"[\w./-]+\.(sh|py)|nvidia-smi|ldconfig", first)
    return f"the command {program_of(first)}" if is_program else f"a command ({launch.place})"


def _other_engine(launches: list[Launch]) -> str | None:
    for launch in launches:
        text = " ".join([launch.container.image if launch.container else "", *launch.words[:3]])
        if title := next((title for title, pattern in _OTHER_ENGINES.items() if re.search(pattern, text)), None):
            return title
    return None


def nothing_found(launches: list[Launch], source: Path | None) -> InputError:
    where = source or "the command line"
    if title := _other_engine(launches):
        return InputError(f"{where}: {title} is not supported; specconform tests vLLM, SGLang and llama.cpp")
    hint = (
        "; if the script needs arguments, give them after its name" if source and source.suffix in (".sh", "") else ""
    )
    for launch in launches:
        if launch.container and any(re.search(each.image, launch.container.image) for each in _READERS):
            hint = f"; {launch.place} leaves the server's command to the image, so give init that command too"
        elif launch.words and launch.words[1:] and (launch.words[0].startswith("${") or UNKNOWN in launch.words[0]):
            hint = f"; {launch.place} runs {launch.words[0]}, whose value is not known here"
    starts = "`vllm serve`, `sglang serve`, `python -m sglang.launch_server`, `llama-server`"
    return InputError(f"{where}: starts none of {starts}, or an image of theirs{hint}")
