"""What every process that records or judges a run has."""

from dataclasses import dataclass

from specconform._base.progress import ProgressLog
from specconform._evidence.folder import RunFolder
from specconform._matrix.matrix import Matrix
from specconform._probing.sampler import PromptSampler
from specconform._runner.approved import Approved
from specconform.checks._shared.comparison import CaseInRun


@dataclass(frozen=True)
class RunContext:
    matrix: Matrix
    folder: RunFolder
    sampler: PromptSampler
    progress: ProgressLog
    approved: Approved | None

    def approved_case(self, case_id: str) -> CaseInRun | None:
        return self.approved.side(case_id) if self.approved else None
