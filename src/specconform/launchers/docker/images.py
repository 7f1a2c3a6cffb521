"""Makes an image available, and pins it so that every boot of a run gets the same one."""

import re
import threading
from typing import TYPE_CHECKING, Any

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.wording import inert, size
from specconform.launchers.docker import owner
from specconform.launchers.docker.daemon import cause_of, connect, inspect_image

if TYPE_CHECKING:
    from docker import APIClient

PROGRESS_SECONDS = 5.0
_ID = re.compile(r"sha256:[0-9a-f]+|[0-9a-f]{64}")
# The daemon passes a network failure on as text only.
_UNREACHABLE = re.compile(
    r"dial tcp|no such host|connection (refused|reset)|network is unreachable|i/o timeout|handshake timeout"
    r"|Client\.Timeout|deadline exceeded|proxyconnect|: EOF|Bad Gateway|Service Unavailable|Gateway Time-?out",
    re.IGNORECASE,
)
# With containerd's image store, an image that was built here has a digest too, so only the registry can tell.
_UNKNOWN_THERE = re.compile(
    r"denied|unauthorized|forbidden|authorization failed|manifest unknown|name unknown|not found|does not exist",
    re.IGNORECASE,
)


def provide_image(image: str, progress: Progress, note: Progress | None = None) -> str:
    """Return the image as `repo@sha256:...`, or as its id if it came from no registry.

    `note` is told when the local copy has to do, which may be older than the tag.
    """
    with connect() as api:
        owner.remove_abandoned(api, progress)
        local = _find(api, image)
        if local is None and _ID.fullmatch(image):
            raise SetupError(f"Docker has no image {image}, and an id cannot be pulled: load it, or give its name")
        pinned = _pin(image, local) if local else None
        if pinned and ("@" in image or "@" not in pinned):
            return pinned

        pull = _Pull(api, image)
        pull.run(progress)
        if pull.failure is None:
            # One image can have several digests in a repository; the pull says which the tag stands for.
            return f"{_repository(image)}@{pull.digest}" if pull.digest else _pin(image, inspect_image(api, image))
        unreachable = _UNREACHABLE.search(pull.failure)
        refusal = None if pull.began else _UNKNOWN_THERE.search(pull.failure)
        if pinned and (unreachable or refusal):
            cause = f"does not give it out ({refusal[0]})" if refusal and not unreachable else "cannot be reached"
            (note or progress)(f"the registry of {image} {cause}; using the local copy, {pinned}")
            return pinned
        if unreachable:
            advice = "Its registry cannot be reached: check the daemon's network, or bring it with `docker load`."
        else:
            advice = "Check the name, the tag, `docker login` and the free disk space."
            advice += f" To use the local copy, give it as {pinned}" if pinned else ""
        raise SetupError(f"could not pull {image}: {inert(pull.failure).rstrip('.')}. {advice}")


def _find(api: "APIClient", image: str) -> dict[str, Any] | None:
    from docker.errors import APIError, NotFound

    try:
        return inspect_image(api, image)
    except NotFound:
        return None
    except APIError as error:
        raise SetupError(f"Docker cannot look up the image {image!r}: {cause_of(error)}") from error


def _repository(image: str) -> str:
    """Without tag and digest, and spelt as the daemon lists it."""
    name = re.sub(r":[^:/]*$", "", image.partition("@")[0])
    return re.sub(r"^((index\.)?docker\.io/)?(library/(?=[^/]*$))?", "", name)


def _pin(image: str, details: dict[str, Any]) -> str:
    repository = _repository(image)
    if digest := image.partition("@")[2]:
        return f"{repository}@{digest}"
    # A digest in another repository only means that the image was given a local name.
    digests = [name for name in details.get("RepoDigests") or () if _repository(name) == repository]
    return str(digests[0] if digests else details["Id"])


class _Pull:
    def __init__(self, api: "APIClient", image: str) -> None:
        self.digest: str | None = None
        self.failure: str | None = None
        self._api = api
        self._image = image
        self._bytes: dict[str, tuple[int, int]] = {}  # for each layer: fetched, and in all
        self._layers: dict[str, bool] = {}  # whether it is unpacked
        self._abandoned = False

    @property
    def began(self) -> bool:
        """Whether the registry has the tag."""
        return bool(self._layers)

    def run(self, progress: Progress) -> None:
        progress(f"pulling {self._image}")
        # In a thread, so that a pull that has stalled still shows.
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            reader.join(PROGRESS_SECONDS)
            while reader.is_alive():
                progress(f"pulling {self._image}: {self._state()}")
                reader.join(PROGRESS_SECONDS)
        finally:
            self._abandoned = True

    def _state(self) -> str:
        layers, counts = list(self._layers.values()), list(self._bytes.values())
        if not layers:
            return "waiting for the registry"
        fetched = size(sum(done for done, _ in counts))
        return f"{fetched} fetched, {sum(layers)} of {len(layers)} layers ready"

    def _read(self) -> None:
        try:
            for event in self._api.pull(self._image, stream=True, decode=True):
                if self._abandoned:
                    return
                self._note(event)
        except Exception as error:  # the SDK's errors, its HTTP library's and a credential helper's
            self.failure = cause_of(error)

    def _note(self, event: dict[str, Any]) -> None:
        status, layer, detail = event.get("status", ""), event.get("id", ""), event.get("progressDetail") or {}
        if failure := (event.get("errorDetail") or {}).get("message") or event.get("error"):
            self.failure = failure
        elif status.startswith("Digest: "):
            self.digest = status.removeprefix("Digest: ")
        elif status in ("Pulling fs layer", "Pull complete", "Already exists"):
            self._layers[layer] = status != "Pulling fs layer"
        elif status == "Downloading":
            self._bytes[layer] = (detail.get("current", 0), detail.get("total", 0))
        elif status == "Download complete" and layer in self._bytes:
            self._bytes[layer] = (max(self._bytes[layer]),) * 2
