"""Which containers are removed, and which are not, against a real daemon."""

import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest
from docker_daemon import containers_of, shell_image
from harness import wait_for

from specconform.launchers.docker import owner
from specconform.launchers.docker.images import provide_image

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("client")]

FOREVER = "echo up; exec sleep 600"
SOMEBODY = 4242


RUN = """
import sys, time
from pathlib import Path
from specconform._base.secrets import Redactor
from specconform.launchers.docker.container import ServerContainer
from specconform.launchers.docker.request import build
from specconform.launchers.log import Log
from specconform.launchers.network import free_port
from specconform._matrix.schema import Container

port = free_port()
request = build(
    sys.argv[1], ["while sleep 0.05; do echo up; done"], {}, port=port, gpus=[], files=[], hub_models=[],
    settings=Container(), compile_cache=None, entry_point=[], named_files={},
)
server = ServerContainer(request, port, Log(Path(sys.argv[2]), Redactor()))
print(server.name, flush=True)
time.sleep(600)
"""


@pytest.fixture
def other_run(tmp_path):
    command = [sys.executable, "-c", RUN, shell_image(), tmp_path / "other.log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        yield run
        run.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_run_that_never_stops_its_server(client, other_run, number):
    assert other_run.stdout.readline()
    assert containers_of(client, other_run.pid)
    os.killpg(other_run.pid, number)
    wait_for(lambda: not containers_of(client, other_run.pid))


@pytest.mark.parametrize("moment", ["before the container exists", "once it exists"])
def test_an_interrupted_start_leaves_nothing(start, client, monkeypatch, moment):
    reapers = []

    def interrupt(_):
        reapers.extend(child for child in psutil.Process().children() if "reaper" in child.cmdline()[-1])
        if moment == "once it exists":
            wait_for(lambda: containers_of(client, os.getpid()))
        raise KeyboardInterrupt

    monkeypatch.setattr("specconform.launchers.docker.container._next_report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        start(FOREVER)
    assert [reaper.is_running() for reaper in reapers] == [False]
    assert not containers_of(client, os.getpid())


@pytest.mark.parametrize(("number", "end"), [(signal.SIGTERM, "by SIGTERM"), (signal.SIGKILL, "was lost")])
def test_the_container_goes_with_its_reaper(start, client, number, end):
    server = start(FOREVER)
    server._reaper_process.send_signal(number)
    assert end in wait_for(server.ended)
    wait_for(lambda: not containers_of(client, os.getpid()))


def test_a_container_is_removed_once_its_run_and_reaper_are_dead(client, other_run):
    name = other_run.stdout.readline().strip()
    provide_image(shell_image(), print)
    assert containers_of(client, other_run.pid)

    other_run.send_signal(signal.SIGSTOP)  # or it would notice, and tidy up itself
    (reaper,) = psutil.Process(other_run.pid).children()
    reaper.kill()
    other_run.kill()
    other_run.wait()
    said = []
    provide_image(shell_image(), said.append)
    assert said == [f"removed container {name}, which a dead run left"]
    assert not containers_of(client, other_run.pid)


def test_a_container_is_left_alone_unless_its_run_is_certainly_dead(client, monkeypatch):
    place = owner._place() | {"machine": "this one"}  # not every machine has an id
    monkeypatch.setattr(owner, "_place", lambda: place)
    reused = {"started": "1"}  # a live pid, but of a process that started at another time
    cases = {
        "alive": ({}, FOREVER),
        "dead-pid-reused": (reused, FOREVER),
        "dead-rebooted": ({"boot": "earlier"}, "exit"),
        "cloned-host": ({"boot": "another"}, FOREVER),
        "other-host": (reused | {"boot": "another", "machine": "another"}, "exit"),
        "other-namespace": (reused | {"namespaces": "pid:[1]"}, "exit"),
        "other-user": (reused | {"user": str(SOMEBODY)}, "exit"),
        "inherited-labels": (reused | {"name": "specconform-committed"}, "exit"),
        "garbled": ({"pid": "?"}, "exit"),
        "unlabelled": (None, "exit"),
    }
    prefix = f"specconform-{uuid.uuid4().hex}-"
    try:
        for case, (changes, script) in cases.items():
            labels = {f"specconform.{key}": value for key, value in (changes or {}).items()}
            labels = {} if changes is None else owner.labels(prefix + case) | labels
            made = client.containers.run(
                shell_image(), [script], name=prefix + case, labels=labels, network_mode="none", detach=True
            )
            if script == "exit":
                made.wait()
        provide_image(shell_image(), print)
    finally:
        left = client.containers.list(all=True, filters={"name": prefix})
        for container in left:
            container.remove(force=True)
    assert set(cases) - {container.name.removeprefix(prefix) for container in left} == {
        "dead-pid-reused",
        "dead-rebooted",
    }
