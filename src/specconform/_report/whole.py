"""All that the reports of a whole run are made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from specconform._evidence.run import Manifest, ServerRecord
from specconform._evidence.verdict import Verdict
from specconform._matrix.matrix import Matrix


@dataclass(frozen=True)
class WholeRun:
    matrix: Matrix
    manifest: Manifest
    verdict: Verdict
    servers: Sequence[ServerRecord]
