from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from specconform._client.control import ControlClient


def test_threads_never_share_a_connection(serve):
    server = serve(lambda _: [b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"])
    with closing(ControlClient(server.url, None, timeout=60)) as control, ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda number: control.json("/tokenize", {"n": number}), range(64)))
    assert (answers, server.connections) == ([{}] * 64, 64)
    assert {headers["Connection"] for _, headers in server.requests} == {"close"}
