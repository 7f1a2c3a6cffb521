"""The pods of one group, which all run the same image on the same node."""

import base64
import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.secrets import Redactor
from specconform._evidence.run import Hardware, ServerRecord
from specconform.engines.engine import Engine
from specconform.launchers.kubernetes import lease, manifest, privileges, status, variables
from specconform.launchers.kubernetes.api import Api, ApiError
from specconform.launchers.kubernetes.instance import PodInstance
from specconform.launchers.kubernetes.pod import Pod, Unplaced, is_over_quota
from specconform.launchers.kubernetes.streams import Streams
from specconform.launchers.kubernetes.template import Object, Template, repository
from specconform.launchers.log import Log


class PodGroup:
    def __init__(self, engine: Engine, template: Template, progress: Progress) -> None:
        self.image: str | None = None  # as the node resolved it
        self.hardware: Hardware | None = None
        self._template, self._progress, self._settings = template, progress, manifest.settings_of(engine)
        self._placement = manifest.Placement(str(engine.deployment.engine.image))
        self._earlier: Hardware | None = None
        self._failure: Unplaced | None = None
        self._api = Api(self._settings.context, self._settings.namespace or template.namespace)
        self._sources = dict(self._read_sources(trusted=engine.deployment.engine.container.trusted))

    def close(self) -> None:
        self._api.close()

    def rehearse(self, engine: Engine) -> None:
        """Have the cluster check the account's rights and the pod, without creating anything."""
        wanted = self._pod(engine, cold=True).wanted
        try:
            admitted = self._api.create("pods", wanted.manifest, dry_run=True)
            self._api.create("jobs", lease.job_for(wanted.manifest, self._settings.lease), dry_run=True)
        except ApiError as error:
            if is_over_quota(error):
                return
            invalid = self._settings.manifest and error.status in (400, 422)
            raise SetupError(f"{self._settings.manifest}: {error}" if invalid else str(error)) from error
        (container,) = (each for each in admitted["spec"]["containers"] if each["name"] == wanted.container)
        tokens = [
            each["name"] for _, each in privileges.mounted(admitted["spec"], container) if privileges.has_token(each)
        ]
        if tokens and not engine.deployment.engine.container.trusted:
            raise SetupError(
                f"the cluster adds a service-account token to the pod, in the volume {tokens[0]}, and an untrusted "
                "image gets none; use an account without a workload identity, or set container.trusted = true"
            )

    def continue_from(self, earlier: Sequence[ServerRecord]) -> None:
        """That node may be gone, so another of its kind will do."""
        self._earlier = next((each.hardware for each in earlier if each.hardware), None)
        self._placement = replace(self._placement, preferred_node=self._earlier.node if self._earlier else None)

    @contextlib.contextmanager
    def start(self, engine: Engine, log: Log, *, cold: bool) -> Iterator[PodInstance]:
        if self._failure:
            raise self._failure
        pod = self._pod(engine, cold=cold)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(log.drain)
            try:
                started = cleanup.enter_context(pod.running(self._progress))
            except Unplaced as failure:
                self._failure = failure
                raise
            log.follow(pod.log())
            self._pin(started, pod)
            streams = cleanup.enter_context(contextlib.closing(Streams(self._api, pod.wanted.name)))
            instance = PodInstance(pod, started, engine, streams, log)
            self._note_hardware(instance.meter.hardware)
            cleanup.enter_context(instance.watched())
            yield instance

    def _pod(self, engine: Engine, *, cold: bool) -> Pod:
        name = f"specconform-{secrets.token_hex(6)}"
        wanted = manifest.build(name, self._template, engine, self._placement, self._sources, cold=cold)
        stored = (value for (kind, _), data in self._sources.items() if kind == "secret" for value in data.values())
        lines = (line.strip() for value in (*stored, *wanted.secret.values()) for line in value.splitlines())
        return Pod(self._api, wanted, self._settings, Redactor(lines))

    def _read_sources(self, *, trusted: bool) -> Iterator[tuple[tuple[str, str], dict[str, str]]]:
        """Secrets are read only so that their values can be masked in the log."""
        spec, container = self._template.spec, self._template.container
        users = [container, *spec.get("initContainers", ())]
        volumes = [volume for each in users for _, volume in privileges.mounted(spec, each)]
        named = [("secret", name) for name in variables.secrets_named([*users, *volumes])]
        named += [("configMap", name) for name in variables.config_maps_named(container)]
        for kind, name in dict.fromkeys(named):
            found = self._api.get(f"{kind.lower()}s/{name}")
            if found is None and any(each.get(f"{kind}Ref") == {"name": name} for each in container.get("envFrom", ())):
                raise SetupError(f"{self._settings.manifest}: the namespace {self._api.namespace} has no {kind} {name}")
            if found and found.get("type") == "kubernetes.io/service-account-token" and not trusted:
                cause = f"the Secret {name} is a service-account token, and an untrusted image gets none"
                raise SetupError(f"{self._settings.manifest}: {cause}; leave it out, or set container.trusted = true")
            data = (found or {}).get("data") or {}
            if kind == "secret":
                data = {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
            yield (kind, name), data

    def _pin(self, started: Object, pod: Pod) -> None:
        """The node says what it pulled, so the run needs no access to the registry."""
        reported = status.of_container(started, pod.wanted.container).get("imageID", "").rpartition("://")[2]
        given, (source, _, digest) = self._placement.image, reported.rpartition("@")
        if not digest:
            raise SetupError(f"{pod.title} does not say which image it runs, so both arms could not be pinned to it")
        if "@" in given:  # a node may know one image by several digests
            image, policy = given, self._placement.pull_policy
        elif repository(source) == repository(given):
            image, policy = f"{source}@{digest}", "IfNotPresent"
        else:  # it was loaded onto the node, and no registry has a digest for it
            image, policy = digest if not source else reported, "Never"
        if self.image not in (None, image):
            raise SetupError(f"{given} was {self.image} for the first server, and is {image} now")
        self.image = image
        node = started["spec"]["nodeName"]
        self._placement = manifest.Placement(given if policy == "Never" else image, policy, node)

    def _note_hardware(self, found: Hardware) -> None:
        def kind(hardware: Hardware) -> str:
            return ", ".join([*sorted({gpu.name for gpu in hardware.gpus}), hardware.cpu, f"{hardware.cores} cores"])

        if found.memory and (then := self._earlier) and then.memory and kind(then) != kind(found):
            self._failure = Unplaced(f"cannot resume on node {found.node}, with {kind(found)}: it ran on {kind(then)}")
            raise self._failure
        # A server that exits at once leaves no time to look.
        self.hardware = found if found.memory or not self.hardware else self.hardware
