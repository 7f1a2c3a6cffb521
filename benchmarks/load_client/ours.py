"""One timed load, as a run makes it: sent, parsed and tabulated, with the memory watch running beside it."""

import json
import sys
import time
from pathlib import Path

from specconform._base.progress import ProgressLog
from specconform._base.secrets import Redactor
from specconform._client.control import ControlClient
from specconform._client.exchange import Endpoint
from specconform._evidence.run import ServerSettings
from specconform._matrix.schema import Timeouts
from specconform._probing.deadlines import Deadlines
from specconform._probing.health import Health
from specconform._probing.session import Session
from specconform._probing.watch import MemoryWatch
from specconform.checks._shared import serving
from specconform.engines.client import CompletionRequest
from specconform.engines.vllm import VllmClient
from specconform.launchers.attached import AttachedInstance
from specconform.launchers.log import Log


def session_on(url: str, folder: Path) -> Session:
    instance, client = AttachedInstance(url), VllmClient(ControlClient(url, None, timeout=60), k=0)
    return Session(
        health=Health(instance, client, Log(folder / "server.log", Redactor()), MemoryWatch(instance)),
        endpoint=Endpoint(url, None, VllmClient.keep_alive, request_seconds=600, stall_seconds=60),
        settings=ServerSettings(version="", context=4096),
        progress=ProgressLog(print),
        launched=time.perf_counter(),
        chat=False,
        deadlines=Deadlines(Timeouts()),
    )


def requests_of(count: int, prompt_tokens: int, tokens: int) -> list[CompletionRequest]:
    return [
        CompletionRequest(f"prompt-{n}", tuple(range(n, n + prompt_tokens)), tokens, stream=True, ignore_eos=True)
        for n in range(count)
    ]


def main(url: str, folder: Path, concurrency: int, count: int, prompt_tokens: int, tokens: int) -> None:
    sent = session_on(url, folder).attempt(requests_of(count, prompt_tokens, tokens), concurrency)
    if sent.fault:
        sys.exit(sent.fault.message)
    (folder / "table.json").write_text(json.dumps(serving.table([sent.traffic])))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
