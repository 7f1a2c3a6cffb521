import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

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
from specconform.engines.llamacpp.client import LlamaCppClient
from specconform.launchers.attached import AttachedInstance
from specconform.launchers.log import Log


class Scripted(ThreadingHTTPServer):
    """Answers each request with the raw writes that `script` yields for its body. A None among them disconnects."""

    request_queue_size = 64

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.connections = 0
        self.requests = []
        self.dropped = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def process_request(self, request, address):
        self.connections += 1
        super().process_request(request, address)

    def endpoint(self, **changes):
        usual = {"url": self.url, "api_key": None, "keep_alive": True, "request_seconds": 60, "stall_seconds": 60}
        return Endpoint(**usual | changes)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.dropped.set()

    def do_GET(self):
        page = b'{"data": [{"id": "m"}]}' if self.path == "/v1/models" else b""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(page), page))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers))
        for data in self.server.script(body):
            if data is None:
                self.close_connection = True
                return
            self.wfile.write(data)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as cleanup:

        def start(script, tls=None):
            server = cleanup.enter_context(Scripted(script))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
                server.url = server.url.replace("http:", "https:")
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            cleanup.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def session_on(serve, tmp_path):
    """A session with a scripted server, as a probe gets it."""
    with contextlib.ExitStack() as cleanup:

        def start(script, client=LlamaCppClient, defaults=None, **timeouts):
            """`defaults` stand in for the timeouts that a matrix leaves unset, which no test can wait for."""
            url, limits = serve(script).url, Timeouts.model_construct(set(timeouts), **(defaults or {}) | timeouts)
            instance = AttachedInstance(url)
            control = cleanup.enter_context(contextlib.closing(ControlClient(url, None, 60)))
            watch = cleanup.enter_context(contextlib.closing(MemoryWatch(instance)))
            return Session(
                health=Health(instance, client(control, 3), Log(tmp_path / "log", Redactor()), watch),
                endpoint=Endpoint(url, None, False, limits.request, limits.stall),
                settings=ServerSettings(version="1", context=4096),
                progress=ProgressLog(print),
                launched=0,
                chat=True,
                deadlines=Deadlines(limits),
            )

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(AttachedInstance, "_exit_delay", 0)
            yield start
