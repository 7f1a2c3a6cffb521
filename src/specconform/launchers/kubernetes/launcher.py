"""The Kubernetes launcher."""

import contextlib
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.secrets import Redactor, ambient_secrets, secrets_in_arguments, secrets_in_variables
from specconform._evidence.run import Hardware, ServerRecord
from specconform.engines.engine import Engine, Refusal
from specconform.launchers.kubernetes import manifest, privileges, template, variables
from specconform.launchers.launcher import Instance, Launcher, shown_command
from specconform.launchers.log import Log

if TYPE_CHECKING:
    from specconform.launchers.kubernetes.group import PodGroup

_NO_EXTRA = "running in pods needs the extra kubernetes; install specconform[kubernetes], or pip install lightkube"
_TRUST = "set container.trusted = true if you trust it"


class KubernetesLauncher(Launcher):
    _schedules = True

    def __init__(self) -> None:
        self._group: PodGroup | None = None

    def check(self, engine: Engine) -> None:
        deployment, own = engine.deployment, engine.deployment.engine
        if not own.image:
            raise Refusal("the kubernetes launcher needs an image", "engines", "launcher")
        for key in (key for key in ("mounts", "devices", "ulimits") if getattr(own.container, key)):
            advice = "the node's container runtime sets them" if key == "ulimits" else "put them in the pod template"
            raise Refusal(f"container.{key} do not apply to a pod; {advice}", "engines", "container")
        command = " ".join(engine.command(manifest.ADDRESS, "0"))
        for weights, place in zip(deployment.weights, (("models", "path"), ("drafts", "model")), strict=False):
            source = weights.source
            if not (str(source) in command if isinstance(source, Path) else source in engine.hub_models()):
                cause = f"{engine.title} would read {source} from this machine's cache, which a pod cannot see"
                raise Refusal(f"{cause}; give the path of the file in the pod", *place)
        if not own.container.trusted:
            _refuse_own_secrets(engine)
        if (path := manifest.settings_of(engine).manifest) and path.exists():
            _refuse_others_secrets(engine, _template_of(engine))

    def _missing(self, engine: Engine) -> Iterator[Refusal]:
        if not importlib.util.find_spec("lightkube"):
            yield Refusal(_NO_EXTRA, "engines", "kubernetes")
        if (path := manifest.settings_of(engine).manifest) and not path.exists():
            yield Refusal(f"{path} does not exist", "engines", "kubernetes")
        for name in (name for name in engine.deployment.engine.container.pass_env if name not in os.environ):
            yield Refusal(f"pass_env names {name}, which this run's environment does not have", "engines", "container")

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        image, settings = str(engine.deployment.engine.image), manifest.settings_of(engine)
        where = f"in a pod of {image}{f', in the namespace {settings.namespace}' if settings.namespace else ''}"
        lines = [f"{where}: {shown_command(engine, manifest.ADDRESS, redactor)}"]
        if settings.manifest and settings.manifest.exists():
            lines += manifest.build("", _template_of(engine), engine, manifest.Placement(image), {}, cold=False).notes
        return "\n    ".join(lines)

    def stage(self, engine: Engine, progress: Progress) -> str:
        """The fingerprint covers the template. The image is compared once a node has resolved it."""
        from specconform.launchers.kubernetes.group import PodGroup

        try:
            found = _template_of(engine)
        except Refusal as refusal:
            raise SetupError(str(refusal)) from refusal
        self._group = self._group or PodGroup(engine, found, progress)
        self._group.rehearse(engine)
        return hashlib.sha256(json.dumps([found.spec, found.container], sort_keys=True).encode()).hexdigest()[:16]

    def _continue_from(self, earlier: Sequence[ServerRecord]) -> None:
        self._staged.continue_from(earlier)

    def reserve(self, gpus: int, progress: Progress) -> contextlib.AbstractContextManager[object]:
        """The scheduler hands out the GPUs, a pod at a time."""
        return contextlib.closing(self._staged)

    def hardware(self) -> Hardware | None:
        return self._group.hardware if self._group else None

    @contextlib.contextmanager
    def start(self, engine: Engine, log: Log, *, cold: bool) -> Iterator[Instance]:
        with self._staged.start(engine, log, cold=cold) as instance:
            self.image = self._staged.image
            yield instance

    @property
    def _staged(self) -> "PodGroup":
        assert self._group
        return self._group


def _template_of(engine: Engine) -> template.Template:
    return template.load(manifest.settings_of(engine), str(engine.deployment.engine.image))


def _refuse_own_secrets(engine: Engine) -> None:
    ambient, deployment = Redactor([*ambient_secrets(), *engine._secrets()]), engine.deployment
    for name, value in deployment.env.items():
        if secrets_in_variables({name: value}) or ambient.text(value) != value:
            raise Refusal(f"{name} holds a secret, and an untrusted image gets none of this run's; {_TRUST}", "", "env")
    words = [*(deployment.engine.command or ()), *deployment.args]
    if secrets_in_arguments(words) or any(ambient.text(each) != each for each in words):
        raise Refusal(f"an argument holds a secret, and an untrusted image gets none of this run's; {_TRUST}")


def _refuse_others_secrets(engine: Engine, found: template.Template) -> None:
    """The template gives its secrets to the image that it names. Another tag of that image gets them too."""
    own, theirs = engine.deployment.engine, found.container.get("image")
    if own.container.trusted or not theirs or template.repository(theirs) == template.repository(str(own.image)):
        return
    volumes = [volume for _, volume in privileges.mounted(found.spec, found.container)]
    written = {name: each.get("value", "") for name, each in variables.of_template(found.container, {}).items()}
    named = [name for name, value in written.items() if value and secrets_in_variables({name: value})]
    if named := [*variables.secrets_named([found.container, *volumes]), *named]:
        cause = f"the template gives the secret {named[0]} to {theirs}, and {own.image} is another repository's image"
        raise Refusal(f"{cause}; {_TRUST}", "engines", "kubernetes")
