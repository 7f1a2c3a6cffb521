"""A pytest suite that gates LLM servers with speculative decoding. Only the names in `__all__` are public.

PYTEST_DONT_REWRITE: the command line imports this package before it starts pytest.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specconform._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Every pytest run imports this package for its plugin, so nothing is loaded until it is asked for."""
        if name == "paired":  # the only name that needs pytest
            return importlib.import_module("specconform._plugin.paired").paired
        if name == "__all__" or name[:1].isupper():
            public = importlib.import_module("specconform._public")
            if name in (*public.__all__, "__all__"):
                return getattr(public, name)
        raise AttributeError(f"module 'specconform' has no attribute {name!r}")
