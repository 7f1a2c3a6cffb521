"""One timed load, as a run makes it: sent, parsed and tabulated, with the memory watch running beside it."""

import json
import sys
import time
from pathlib import Path

from specconform._base.progress import Ticker
from specconform._base.secrets import Redactor
from specconform._checks import serving
from specconform._client.control import Control
from specconform._client.load import Endpoint
from specconform._engines.vllm import VllmWire
from specconform._engines.wire import Generation
from specconform._launch.attached import AttachedServer
from specconform._launch.memory import Meter, Watch
from specconform._launch.server import Log
from specconform._matrix.schema import Watchdog
from specconform._probes.session import Session


def main(url: str, folder: Path, concurrency: int, requests: int, prompt_tokens: int, tokens: int) -> None:
    server = AttachedServer(url)
    session = Session(
        server=server,
        wire=VllmWire(Control(url, None, timeout=60), k=0),
        endpoint=Endpoint(url, None, VllmWire.keep_alive, request_seconds=600, stall_seconds=60),
        log=Log(folder / "server.log", Redactor()),
        watch=Watch(server, Meter([]), Watchdog()),
        ticker=Ticker(print),
        launched=time.perf_counter(),
        chat=False,
    )
    generations = [
        Generation(f"prompt-{n}", tuple(range(n, n + prompt_tokens)), tokens, stream=True, ignore_eos=True)
        for n in range(requests)
    ]
    sent = session.attempt(generations, concurrency)
    if sent.fault:
        sys.exit(sent.fault.message)
    (folder / "table.json").write_text(json.dumps(serving.table([sent.traffic])))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
