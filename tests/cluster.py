"""The cluster of `.ci/with-kubernetes`, a namespace in it for each test, and a registry that it can pull from."""

import functools
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import docker_daemon
import pytest
import yaml
from harness import FAKES, ROOT, wait_for

from specconform._downloads import conda

BUSYBOX = "local.test/busybox:1"
PYTHON = str(Path(sys.executable).resolve())
TOY = [PYTHON, str(FAKES / "fault_proxy.py"), PYTHON, str(FAKES / "toy_llama.py")]
_OCI = "application/vnd.oci.image"


def require_cluster():
    """A developer's own cluster is never used."""
    if (state := os.environ.get("WITH_KUBERNETES")) != "ready":
        pytest.skip(f"needs Kubernetes: {state or 'run under .ci/with-kubernetes'}")


def pod_with(*folders, image=BUSYBOX, **container):
    """A Pod in which these folders of this machine are mounted."""
    paths = {f"host-{index}": str(folder) for index, folder in enumerate(dict.fromkeys(folders))}
    mounts = [{"name": name, "mountPath": path} for name, path in paths.items()]
    spec = {
        "containers": [{"name": "server", "image": image, "volumeMounts": mounts, **container}],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "serving"}, "spec": spec}


def python_pod(*folders, **container):
    """Busybox, with this machine's Python."""
    system = [path for path in ("/usr", "/lib", "/lib64", sys.base_prefix) if Path(path).exists()]
    return pod_with(*system, FAKES, *folders, **container)


class Namespace:
    """Its own methods act as the administrator. `kubeconfig` is an account with the shipped Role and nothing else."""

    def __init__(self, folder):
        self.name, self.kubeconfig = f"gate-{uuid.uuid4().hex[:8]}", folder / "kubeconfig"
        self._kubectl = ["kubectl", "--kubeconfig", os.environ["KUBECONFIG"]]
        role = yaml.safe_load_all((ROOT / "examples/kubernetes/role.yaml").read_text())
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}}, *role)
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        config["users"][0]["user"]["token"] = self.kubectl("create", "token", "specconform").strip()
        config["contexts"][0]["context"]["namespace"] = self.name
        self.kubeconfig.write_text(yaml.safe_dump(config))
        wait_for(lambda: self.kubectl("get", "serviceaccount/default", "--ignore-not-found"))

    def kubectl(self, *args, stdin=None):
        done = subprocess.run([*self._kubectl, "-n", self.name, *args], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def ours(self, kinds="pods"):
        return json.loads(self.kubectl("get", kinds, "-l", "specconform/server", "-o", "json"))["items"]

    def running(self):
        return [pod for pod in self.ours() if pod["status"]["phase"] == "Running"]

    def leftovers(self):
        return self.ours("pods,jobs,secrets")

    def record(self):
        """Start to note every state of every pod. Returns a function that stops, and gives them in order."""
        command = [*self._kubectl, "get", "--raw", f"/api/v1/namespaces/{self.name}/pods?watch=true&resourceVersion=0"]
        with (path := self.kubeconfig.with_name("pods.jsonl")).open("w") as file:
            process = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL)

        def stop():
            process.kill()
            process.wait()
            return [json.loads(line)["object"] for line in path.read_text().split("\n")[:-1]]

        return stop


class Registry:
    """Serves images on loopback, where containerd needs no certificate."""

    def __init__(self, folder):
        self._folder, self._files = folder, {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_HEAD(self):
                found = registry._files.get(self.path.partition("?")[0].rpartition("/")[2])
                self.send_response(200 if found else 404)
                self.send_header("Content-Length", found["size"] if found else 0)
                if found:
                    self.send_header("Content-Type", found["mediaType"])
                    self.send_header("Docker-Content-Digest", found["digest"])
                self.end_headers()
                return found

            def do_GET(self):
                if found := self.do_HEAD():
                    with (folder / found["digest"]).open("rb") as file:
                        shutil.copyfileobj(file, self.wfile)

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.repository = f"127.0.0.1:{self.server.server_port}/serving"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def push(self, tag, files, *, tools=("sh", "grep", "sleep", "uname"), **config):
        """`files` maps paths in the image to paths here. Returns the image's digest."""
        with tarfile.open(packed := self._folder / "packed", "w", dereference=True) as archive:
            for target, source in files.items():
                archive.add(source, str(target))
            archive.add(_busybox(), "bin/busybox")
            for name in tools:
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                archive.addfile(link)
        layer = self._add("layer.v1.tar")
        machine = {"architecture": "arm64" if platform.machine() == "aarch64" else "amd64", "os": "linux"}
        rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
        packed.write_text(json.dumps(machine | {"config": config, "rootfs": rootfs}))
        parts = {"config": self._add("config.v1+json"), "layers": [layer]}
        packed.write_text(json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json", **parts}))
        self._files[tag] = self._add("manifest.v1+json")
        return self._files[tag]["digest"]

    def _add(self, kind):
        with (packed := self._folder / "packed").open("rb") as file:
            digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        self._files[digest] = {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": packed.stat().st_size}
        packed.rename(self._folder / digest)
        return self._files[digest]

    def push_llama_server(self, tag):
        prefix = conda.install(f"llama.cpp =={docker_daemon.BUILD} cpu*", print)
        listing = subprocess.check_output(["ldd", server := prefix / "bin/llama-server"], text=True)
        files = [server, *(Path(os.path.normpath(name)) for name in re.findall(r"(/.*) \(0x", listing))]
        files += [path for part in docker_daemon.MKL_PARTS for path in prefix.glob(f"lib/libmkl_{part}.so.*")]
        layout = {str(path).replace(str(prefix), "/opt/llama"): path for path in files}
        env = ["PATH=/bin", *docker_daemon.MKL_SETTINGS]
        return self.push(tag, layout, Entrypoint=["/opt/llama/bin/llama-server"], Env=env)


@functools.cache
def _busybox():
    return Path(shutil.which("ctr")).parents[2] / "bin" / "busybox"
