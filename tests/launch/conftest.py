import pytest
from docker_daemon import require_daemon, starter


@pytest.fixture
def client():
    return require_daemon()


@pytest.fixture
def start(client, tmp_path):
    with starter(tmp_path) as start:
        yield start
