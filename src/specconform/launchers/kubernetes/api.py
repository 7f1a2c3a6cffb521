"""The cluster's API, in one namespace.

lightkube finds the cluster and logs in. Objects stay plain JSON: its models would silently drop a misspelled field of
the user's template, or one that is newer than they are.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import SingleConfig

from specconform._base.errors import SetupError
from specconform.launchers.kubernetes.template import Object

_TIMEOUT = 30
_TRIES = 3
_BAD_CONFIG = (ConfigError, OSError, LookupError, TypeError, ValueError, AttributeError, AssertionError, yaml.YAMLError)


class ApiError(SetupError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _configuration(context: str | None) -> SingleConfig:
    """In kubectl's order, where lightkube would put a pod's service account before KUBECONFIG."""
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    files = [KubeConfig.from_file(name) for name in names if name and Path(name).expanduser().is_file()]
    if not files and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        files = [KubeConfig.from_service_account()]
    if not files:
        raise ConfigError(f"there is no {' or '.join(names)}, and this run is not in a pod")
    context = context or next((each.current_context for each in files if each.current_context), None)
    found = next((each for each in files if context in each.contexts), files[0]).get(context)
    assert found
    return found


class Api:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        try:
            self._config = _configuration(context)
            self._http = client_adapter.Client(self._config, self._parameters())
        except _BAD_CONFIG as error:
            cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else error  # which would quote a token
            raise SetupError(f"no Kubernetes cluster is configured ({cause}); set KUBECONFIG") from None
        self.context, self.namespace = context, namespace or self._config.namespace

    def _parameters(self) -> client_adapter.ConnectionParams:
        return client_adapter.ConnectionParams(timeout=httpx2.Timeout(_TIMEOUT))

    @property
    def is_inside(self) -> bool:
        """Whether this run is in a pod of that cluster."""
        return httpx2.URL(self._config.cluster.server).host == os.environ.get("KUBERNETES_SERVICE_HOST")

    @property
    def is_closed(self) -> bool:
        return self._http.is_closed

    def close(self) -> None:
        self._http.close()

    def asynchronous(self) -> httpx2.AsyncClient:
        """For websockets. It has no limit on connections, since each forwarded request holds one."""
        options = self._parameters().httpx_params(self._config)
        return httpx2.AsyncClient(**options, limits=httpx2.Limits(max_connections=None))

    def path(self, resource: str) -> str:
        return f"/{'apis/batch' if resource.startswith('jobs') else 'api'}/v1/namespaces/{self.namespace}/{resource}"

    def get(self, resource: str, **params: str) -> Object | None:
        with _unless(404):
            return dict(self._send("GET", resource, params=params).json())
        return None

    def items(self, resource: str, **params: str) -> list[Object]:
        return list((self.get(resource, **params) or {}).get("items") or ())

    def create(self, resource: str, body: Object, *, dry_run: bool = False) -> Object:
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        with _unless(409):  # an earlier try got through, and its answer was lost
            return dict(self._send("POST", resource, json=body, params=params).json())
        return dict(self._send("GET", f"{resource}/{body['metadata']['name']}").json())

    def patch(self, resource: str, body: Object) -> None:
        self._send("PATCH", resource, json=body, headers={"Content-Type": "application/merge-patch+json"})

    def delete(self, resource: str, grace: int | None = None) -> None:
        params = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": str(grace)} if grace else {})
        with _unless(404):
            self._send("DELETE", resource, params=params)

    def text(self, resource: str, **params: str) -> str:
        return self._send("GET", resource, params=params).text

    def lines(self, resource: str, **params: str) -> Iterator[str]:
        """Of an answer that goes on for as long as there is something to say."""
        timeout = httpx2.Timeout(_TIMEOUT, read=None)
        with (
            self._translating(),
            self._http.stream("GET", self.path(resource), params=params, timeout=timeout) as reply,
        ):
            if reply.is_error:
                reply.read()
                raise self.refusal(reply)
            yield from reply.iter_lines()

    def _send(self, method: str, resource: str, **options: Any) -> httpx2.Response:
        with self._translating():
            for _ in range(_TRIES - 1):
                with contextlib.suppress(httpx2.TransportError):
                    reply = self._http.request(method, self.path(resource), **options)
                    if reply.status_code < 500 and reply.status_code != 429:
                        break
                time.sleep(1)
            else:
                reply = self._http.request(method, self.path(resource), **options)
        if reply.is_error:
            raise self.refusal(reply)
        return reply

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, ConfigError, OSError, RuntimeError) as error:  # the last once it is closed
            raise ApiError(f"the Kubernetes API at {self._config.cluster.server} did not answer: {error}") from error

    def refusal(self, reply: httpx2.Response) -> ApiError:
        said = reply.reason_phrase
        with contextlib.suppress(ValueError, LookupError, TypeError):
            said = reply.json()["message"]
        if reply.status_code == 401:
            said += "; log in to the cluster again"
        elif reply.status_code == 403 and " cannot " in said:
            said += "; bind the Role that docs/kubernetes.md gives to this account"
        return ApiError(f"Kubernetes refused: {said}", reply.status_code)


@contextlib.contextmanager
def _unless(status: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise
