"""An engine's `kubernetes` table."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr

from specconform._base.folders import typed_path
from specconform._matrix.values import Lower, Seconds, Table, Text

_Filled = Annotated[Text, Field(min_length=1)]


def _check_namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError(f"{name!r} is not a namespace's name, which has up to 63 lower-case letters, digits and '-'")
    return name


class Kubernetes(Table):
    namespace: Annotated[Text, AfterValidator(_check_namespace)] | None = None
    pod: _Filled | None = None  # a manifest with the user's own Pod, Deployment, StatefulSet or Job
    container: _Filled | None = None  # NAME or WORKLOAD/NAME, where the manifest has several
    context: _Filled | None = None
    labels: dict[str, Text] = Field(default_factory=dict)
    connect: Annotated[Literal["auto", "pod-ip", "port-forward"], Lower] = "auto"
    pending: Seconds = 1800
    lease: Annotated[int, Field(ge=10, le=10**6)] = 300

    # Not keys, so that a run can be resumed or merged from another checkout.
    _folder: Path = PrivateAttr(default=Path())
    _draft_variables: frozenset[str] = PrivateAttr(default=frozenset())

    def in_matrix(self, folder: Path, draft_variables: Iterable[str]) -> Self:
        placed = self.model_copy()
        placed._folder, placed._draft_variables = folder, frozenset(draft_variables)
        return placed

    @property
    def manifest(self) -> Path | None:
        return typed_path(self._folder, self.pod) if self.pod else None

    @property
    def draft_variables(self) -> frozenset[str]:
        """The names that any draft of the matrix sets."""
        return self._draft_variables
