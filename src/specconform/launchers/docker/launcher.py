"""The Docker launcher."""

import hashlib
from pathlib import Path

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.secrets import Redactor, ambient_secrets, secrets_in_arguments, secrets_in_variables
from specconform._downloads import hub
from specconform.engines.engine import Engine, Refusal
from specconform.launchers.docker import arguments, entry_point, request
from specconform.launchers.docker.container import ServerContainer
from specconform.launchers.docker.daemon import Daemon, image_settings
from specconform.launchers.docker.images import provide_image
from specconform.launchers.docker.reaper import CACHE
from specconform.launchers.launcher import shown_command
from specconform.launchers.local import HostServer, LocalLauncher
from specconform.launchers.log import Log


class DockerLauncher(LocalLauncher):
    _address = "0.0.0.0"  # inside the container; Docker publishes the port on loopback alone

    def check(self, engine: Engine) -> None:
        deployment = engine.deployment
        if not deployment.engine.image:
            raise Refusal("the docker launcher needs an image", "engines", "launcher")
        words = [*(deployment.engine.command or ()), *deployment.args]
        if deployment.engine.container.trusted or not (words or deployment.env):
            return
        ambient = Redactor([*ambient_secrets(), *engine._secrets()])
        advice = "an untrusted image gets no secrets; leave it out, or set container.trusted = true"
        for name, value in deployment.env.items():
            if secrets_in_variables({name: value}) or ambient.text(value) != value:
                raise Refusal(f"{name} holds a secret, and {advice}", "", "env")
        if secrets_in_arguments(words) or any(ambient.text(word) != word for word in words):
            raise Refusal(f"an argument holds a secret, and {advice}")
        if found := _named_by(engine, Path("/")).secrets:
            raise Refusal(f"an argument would show {found[0]} to the container. That may hold a secret, and {advice}")

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        return f"in {engine.deployment.engine.image}: {shown_command(engine, self._address, redactor)}"

    def stage(self, engine: Engine, progress: Progress) -> str:
        """What the daemon or the image cannot do is refused before any weights are fetched."""
        self._progress, settings, daemon = progress, engine.deployment.engine, Daemon.ask()
        if engine.deployment.device == "gpu":
            request.gpu_request([], daemon)
        if daemon.podman and daemon.selinux and not settings.container.trusted:
            self._say("SELinux may keep an untrusted image from its weights and GPUs; container.trusted lifts that")
        self.image = self.image or provide_image(str(settings.image), progress, self._say)
        self._entry_point(engine)
        named = self._named(engine)
        for repository, with_weights in named.repositories.items():
            if repository not in engine.hub_models():
                revision = None if with_weights else engine.value_given("--tokenizer-revision")
                hub.download_checkpoint(repository, revision, progress, weights=with_weights)
        for path in named.files.values():
            self._say(f"{path} is named in the arguments, so it is mounted read-only")
        for path in named.folders_left_out:
            self._say(f"{path} is not a model's folder, so it is not mounted; add it to container.mounts if need be")
        return super().stage(engine, progress)

    def _entry_point(self, engine: Engine) -> list[str]:
        return entry_point.choose(engine, image_settings(str(self.image)).get("Entrypoint") or ())

    def _named(self, engine: Engine) -> arguments.Named:
        return _named_by(engine, Path("/", image_settings(str(self.image)).get("WorkingDir") or ""))

    @staticmethod
    def _named_files(engine: Engine) -> dict[Path, Path]:
        return _named_by(engine, Path("/")).files

    def _files(self, engine: Engine) -> list[Path]:
        return [*engine.files(), *self._named(engine).files.values()]

    def _launch(
        self, engine: Engine, port: int, log: Log, empty_caches: Path | None
    ) -> tuple[HostServer, dict[str, str]]:
        image, settings, named = str(self.image), engine.deployment.engine, self._named(engine)
        if named.secrets and not settings.container.trusted:  # the files may have changed since they were checked
            raise SetupError(f"{named.secrets[0]} may hold a secret, and an untrusted image gets none")
        env = (engine.caches_in(CACHE) if settings.keep_compile_cache else {}) | engine.environment()
        # One for each image: a cache holds compiled code, which another image must not get to plant.
        volume = f"specconform-compiled-{hashlib.sha256(image.encode()).hexdigest()[:16]}"
        wanted = request.build(
            image,
            engine.flags(self._address, str(port)),
            env,
            entry_point=self._entry_point(engine),
            port=port,
            gpus=[gpu.uuid for gpu in self._gpus],
            files=engine.files(),
            named_files=named.files,
            hub_models=[*engine.hub_models(), *named.repositories],
            settings=settings.container,
            compile_cache=volume if settings.keep_compile_cache else None,
        )
        if wanted["User"]:
            self._say(
                f"the container runs as user {wanted['User']}, since the image's own cannot read the mounted files. "
                "If the image needs its own user, make them readable by all"
            )
        return ServerContainer(wanted, port, log), env


def _named_by(engine: Engine, workdir: Path) -> arguments.Named:
    mounted = (Path(mount.split(":")[1]) for mount in engine.deployment.engine.container.mounts)
    words = [*engine._command_words(), *engine.deployment.args]
    return arguments.named_in(words, workdir, [path for path in mounted if path.is_absolute()])
