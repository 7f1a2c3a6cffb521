import shutil

import pytest
from cluster import Namespace, Registry, require_cluster
from harness import wait_for


@pytest.fixture
def namespace(lab):
    require_cluster()
    made = Namespace(lab.folder)
    lab.env["KUBECONFIG"] = str(made.kubeconfig)
    yield made
    try:
        wait_for(lambda: not made.leftovers())
    finally:
        made.kubectl("delete", "namespace", made.name, "--wait=false")


@pytest.fixture
def registry(tmp_path):
    require_cluster()
    (folder := tmp_path / "registry").mkdir()
    made = Registry(folder)
    yield made
    made.server.shutdown()
    made.server.server_close()
    shutil.rmtree(folder)
