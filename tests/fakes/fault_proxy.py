"""fault_proxy.py SERVER FLAGS...: starts a llama-server, and stands in front of it with the fault that FAULT names.

A draft's `env` sets FAULT, so the baseline stays healthy.
"""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULT = os.environ.get("FAULT", "")
OVERLOAD = 3  # requests at once
COLD_REQUESTS = 5
numbers = itertools.count()
running = set()
hoard = []


def edit(message):
    """The faults that show in the last message of a reply."""
    timings, tokens = message.get("timings", {}), message["tokens"]
    if FAULT == "wrong_tokens" and len(tokens) > 6:
        tokens[5] = 1234 if tokens[5] != 1234 else 1235
    if FAULT == "lost_tail" and len(tokens) > 6 and timings.get("draft_n_accepted"):
        del tokens[-2:]
    if FAULT == "collapsed_acceptance" and "draft_n_accepted" in timings:
        timings["draft_n_accepted"] //= 20
    return message


class Proxy(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            self.relay(self.upstream(None))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with contextlib.suppress(OSError, http.client.HTTPException):
            if self.path != "/completion":
                self.relay(self.upstream(body))
                return
            running.add(self)
            try:
                self.complete(body, json.loads(body)["stream"])
            finally:
                running.discard(self)

    def upstream(self, body):
        connection = http.client.HTTPConnection("127.0.0.1", inner_port)
        connection.request(self.command, self.path, body, {"Content-Type": "application/json"})
        return connection.getresponse()

    def begin(self, status=200):
        self.send_response(status)
        self.end_headers()

    def relay(self, response):
        self.begin(response.status)
        self.wfile.write(response.read())

    def complete(self, body, streamed):
        number, start = next(numbers), time.monotonic()
        if FAULT == "crash_at_once":
            server.send_signal(signal.SIGABRT)
        if streamed and len(running) >= OVERLOAD and self.overloaded():
            return
        response = self.upstream(body)
        self.begin(response.status)
        for line in response:
            prefix = b"data: " if streamed else b""
            if line.startswith(prefix + b"{") and (message := json.loads(line.removeprefix(prefix))).get("stop"):
                if FAULT == "cold" and number < COLD_REQUESTS:
                    time.sleep(11 * (time.monotonic() - start))
                running.discard(self)
                line = prefix + json.dumps(edit(message)).encode() + b"\n"
            self.wfile.write(line)

    def overloaded(self):
        """Returns whether the request has been dealt with."""
        if FAULT == "crash_under_load":
            server.send_signal(signal.SIGABRT)
        elif FAULT == "hang_under_load":
            self.begin()
            while True:
                self.wfile.write(b":\n\n")  # the keep-alive comments of a server that does nothing else
                time.sleep(0.2)
        elif FAULT == "errors_under_load":
            self.begin()
            self.wfile.write(b'data: {"error": {"message": "KV cache is full"}}\n\n')
            return True
        elif FAULT == "hungry_under_load":
            hoard.append(b"x" * 2**30)
            time.sleep(1)
        return False


def follow_server_into_death():
    status = server.wait()
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    command = sys.argv[1:]
    if "--help" in command or not FAULT:
        os.execvp(command[0], command)
    if FAULT == "speculation_off":  # as when the drafter fails to load, and the server carries on
        del command[command.index("--spec-type") :]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        inner_port = probe.getsockname()[1]
    at = command.index("--port") + 1
    port, command[at] = int(command[at]), str(inner_port)
    server = subprocess.Popen(command)
    threading.Thread(target=follow_server_into_death, daemon=True).start()
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", port), Proxy).serve_forever()
