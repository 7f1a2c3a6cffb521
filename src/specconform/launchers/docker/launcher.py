"""The Docker launcher."""

import hashlib
from pathlib import Path

from specconform._base.folders import Progress, cache
from specconform._base.secrets import Redactor, ambient_secrets, is_secret_name, secrets_in_arguments
from specconform.engines.engine import Engine, Refusal
from specconform.launchers.docker import request
from specconform.launchers.docker.container import ServerContainer
from specconform.launchers.docker.images import provide_image
from specconform.launchers.launcher import shown_command
from specconform.launchers.local import HostServer, LocalLauncher
from specconform.launchers.log import Log


class DockerLauncher(LocalLauncher):
    _address = "0.0.0.0"  # inside the container; Docker publishes the port on loopback alone

    def check(self, engine: Engine) -> None:
        deployment, ambient = engine.deployment, Redactor(ambient_secrets())
        if not deployment.engine.image:
            raise Refusal("the docker launcher needs an image", "engines", "launcher")
        if deployment.engine.container.trusted:
            return
        advice = "an untrusted image gets no secrets; leave it out, or set container.trusted = true"
        for name, value in deployment.env.items():
            if is_secret_name(name) or ambient.text(value) != value:
                raise Refusal(f"{name} holds a secret, and {advice}", "", "env")
        if secrets_in_arguments(deployment.args) or any(ambient.text(arg) != arg for arg in deployment.args):
            raise Refusal(f"an argument holds a secret, and {advice}")

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        return f"in {engine.deployment.engine.image}: {shown_command(engine, self._address, redactor)}"

    def stage(self, engine: Engine, progress: Progress) -> str:
        self.image = self.image or provide_image(str(engine.deployment.engine.image), progress)
        return super().stage(engine, progress)

    def _launch(
        self, engine: Engine, port: int, log: Log, empty_caches: Path | None
    ) -> tuple[HostServer, dict[str, str]]:
        image, settings = str(self.image), engine.deployment.engine
        env = (engine.caches_in(request.CACHE) if settings.keep_compile_cache else {}) | engine.environment()
        # One for each image: a cache holds compiled code, which another image must not get to plant.
        kept = cache("compiled", hashlib.sha256(image.encode()).hexdigest()[:16])
        wanted = request.build(
            image,
            engine.command(self._address, str(port)),
            env,
            port=port,
            gpus=[gpu.uuid for gpu in self._gpus],
            files=engine.files(),
            hub_models=engine.hub_models(),
            settings=settings.container,
            compile_cache=kept if settings.keep_compile_cache else None,
        )
        return ServerContainer(wanted, port, log), env
