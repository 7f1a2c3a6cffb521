"""An engine's `kubernetes` table."""

from specconform._matrix.values import Table, Text


class Kubernetes(Table):
    namespace: Text | None = None
    pod: Text | None = None  # a manifest with the user's own Pod, Deployment or Job
