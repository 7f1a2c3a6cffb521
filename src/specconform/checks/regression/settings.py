"""The keys of `[checks.regression]`."""

from specconform._matrix.checks import CheckSettings
from specconform._matrix.values import Share, Text


class RegressionSettings(CheckSettings):
    max_drop: Share = 0.1
    supersedes: Text | None = None  # the id of an approved run whose differences are intended
