"""A server that something else started, and that we leave running."""


class AttachedServer:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")

    def pids(self) -> set[int]:
        return set()

    def ended(self) -> str | None:
        return None

    def kill(self) -> None:
        """It is not ours to end."""

    def stop(self) -> None:
        """It is not ours to end."""
