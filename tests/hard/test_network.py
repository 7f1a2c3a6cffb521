"""A proxy in the environment, and no network."""

import os
import select
import subprocess
import sys

import pytest
from harness import TOY, toy_matrix

from specconform.launchers.network import proxy_exemptions

FETCH = """
from specconform._base.errors import SetupError
from specconform._downloads import conda, hub
from specconform._prompts import download, load_named

hub._ANSWER_SECONDS = conda._INDEX_SECONDS = download.STALL_SECONDS = 0.3
download.PAUSE_SECONDS = 0
for fetch in (
    lambda: hub.download_checkpoint("some/model", None, str),
    lambda: conda.install("llama.cpp", str),
    lambda: load_named("sharegpt", seed=0, size=9, max_chars=99, progress=str),
):
    try:
        fetch()
    except SetupError as error:
        print(error)
"""


def test_a_proxy_in_the_environment_gets_no_request_of_ours_or_of_the_engines(lab, silent, through):
    warm_up = "import urllib.request as r; assert r.proxy_bypass('127.0.0.1')"
    command = [sys.executable, "-c", f"{warm_up}; import os, sys; os.execv(sys.executable, {TOY!r} + sys.argv[1:])"]
    assert lab.run("-k", "identity", matrix=toy_matrix(command=command), env=through(silent)).status == 0
    assert not select.select([silent], [], [], 0)[0]


@pytest.mark.parametrize(
    ("env", "exceptions"),
    [
        ({"NO_PROXY": "corp"}, None),
        ({"HTTP_PROXY": "p", "no_proxy": "*"}, None),
        ({"http_proxy": "p", "NO_PROXY": "corp"}, "corp,127.0.0.1,localhost"),
    ],
)
def test_an_engine_keeps_the_users_exceptions_from_the_proxy(env, exceptions):
    assert proxy_exemptions(env).get("no_proxy") == exceptions


@pytest.mark.parametrize("network", ["refusing", "silent"])
def test_without_a_network_every_download_ends_and_names_what_it_was_for(network, request, through):
    env = os.environ | through(request.getfixturevalue(network))
    said = subprocess.check_output([sys.executable, "-c", FETCH], env=env, text=True, timeout=120)
    assert "could not fetch some/model from the model hub" in said
    assert "could not install llama.cpp from conda-forge" in said
    assert "'sharegpt' could not be downloaded" in said
