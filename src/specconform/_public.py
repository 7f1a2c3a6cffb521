"""The public names, which `specconform` loads on first use. Every later release keeps them working."""

from typing import TYPE_CHECKING

from specconform._base.errors import SpecconformError
from specconform._client.control import ControlClient
from specconform._client.events import BadReply
from specconform._client.exchange import HttpRequest
from specconform._evidence.run import Gpu, Hardware, ServerSettings
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._evidence.verdict import Finding, Result, Verdict
from specconform._matrix.checks import CheckSettings
from specconform._probing.server import Server
from specconform._probing.user_code import Pair
from specconform._runner.runner import Runner
from specconform.checks._shared.user_check import Check
from specconform.engines.client import Completion, CompletionRequest, Counters, EngineClient
from specconform.engines.engine import Deployment, Engine, Refusal
from specconform.launchers.launcher import Instance, Launcher, MemoryReading
from specconform.launchers.log import Log

if TYPE_CHECKING:
    from specconform._plugin.paired import paired

__all__ = [
    "BadReply",
    "Check",
    "CheckSettings",
    "Completion",
    "CompletionRequest",
    "ControlClient",
    "Counters",
    "Deployment",
    "Engine",
    "EngineClient",
    "Finding",
    "Gpu",
    "Hardware",
    "HttpRequest",
    "Instance",
    "Launcher",
    "Log",
    "MemoryReading",
    "Pair",
    "Refusal",
    "Result",
    "Runner",
    "Server",
    "ServerSettings",
    "SpecDecodeCounts",
    "SpecconformError",
    "Verdict",
    "paired",
]
