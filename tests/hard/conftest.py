import socket

import pytest


@pytest.fixture
def silent():
    """A port of ours that takes connections and never answers, as behind a firewall that drops packets."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def refusing():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def through(tmp_path):
    """The environment in which every way out leads to that socket, and nothing is cached."""

    def through(end):
        url = f"http://127.0.0.1:{end.getsockname()[1]}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url) | {"no_proxy": ""}
        caches = {"SPECCONFORM_CACHE": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hub")}
        shouted = {name.upper(): value for name, value in proxies.items()}
        return proxies | shouted | caches | {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0"}

    return through
