"""The toy server, breaking the protocol or meeting trouble in the way that UNRULY names."""

import contextlib
import errno
import itertools
import os
import sys
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from toy_llama import Handler, flag

UNRULY = os.environ.get("UNRULY", "")
SAYS = os.environ.get("TOY_SAYS", "")
TOKEN = b'data: {"tokens": [1], "stop": false}\n\n'
BROKEN_STREAMS = {
    "not_json": TOKEN + b"data: <html>Bad Gateway</html>\n\n",
    "not_utf8": TOKEN + b"data: \xff\xfe\x00\n\n",
    "cut_short": TOKEN + TOKEN[:15],
    "wrong_types": b'data: {"tokens": "many", "stop_type": "limit", "tokens_predicted": null, "timings": 3}\n\n',
}
readings = itertools.count()


class Unruly(Handler):
    def do_GET(self):
        if self.path == "/metrics" and UNRULY in ("counters_reset", "counters_garbled"):
            count = 900 if next(readings) < 3 else 5 if UNRULY == "counters_reset" else "NaN"
            self.begin()
            for name in ("drafts", "draft_tokens", "accepted_tokens"):
                self.wfile.write(f"llamacpp:spec_decode_num_{name}_total {count}\n".encode())
        elif self.path == "/metrics" and UNRULY == "endless_page":
            self.send_for_ever(b"# more\n")
        else:
            super().do_GET()

    def answer(self, data, status=200):
        if self.path == "/props" and SAYS:
            data["build_info"] = SAYS
        super().answer({"ids": []} if self.path == "/tokenize" and UNRULY == "odd_tokenizer" else data, status)

    def complete(self, body):
        if UNRULY == "endless":
            self.send_for_ever(TOKEN)
        elif UNRULY == "complains":
            self.begin(500)
            self.wfile.write(SAYS.encode())
        elif UNRULY in BROKEN_STREAMS:
            self.begin()
            self.wfile.write(BROKEN_STREAMS[UNRULY])
        else:
            super().complete(body)

    def send_for_ever(self, data):
        self.begin()
        with contextlib.suppress(OSError):
            while True:
                self.wfile.write(data)
                time.sleep(0.02)


def load_slowly_once():
    """Names its port in a file, and listens only when that file is gone, so that a test can take the port first."""
    note = Path(f"{UNRULY}.port")
    if not (once := note.with_suffix(".once")).exists():
        once.write_text(flag("--port"))
        note.hardlink_to(once)
        while note.exists():
            time.sleep(0.02)


if __name__ == "__main__" and "--help" not in sys.argv:
    print(SAYS, flush=True)
    if UNRULY.startswith("slow"):
        load_slowly_once()
    if UNRULY in errno.errorcode.values():
        sys.exit(os.strerror(getattr(errno, UNRULY)))
    ThreadingHTTPServer(("127.0.0.1", int(flag("--port"))), Unruly).serve_forever()
