"""A request as a command that an operator can paste."""

import json
import re
import shlex

from specconform._client.exchange import HttpRequest

# A prompt that fills the context is mostly one run of ids over and over, and too long for an argument.
_REPEATED = re.compile(r"(?<=[,\[])((?:\d+,){1,16}?)\1{31,}")


def curl(request: HttpRequest) -> str:
    body = shlex.quote(json.dumps(request.body, separators=(",", ":")))
    command = f'curl "$URL{request.path}" -H "Content-Type: application/json" -d'
    folded, runs = _REPEATED.subn(_as_printf, body)
    return f"{command} @- <<< {folded}" if runs else f"{command} {body}"


def _as_printf(run: re.Match[str]) -> str:
    return f"""'"$(printf '{run[1]}%.0s' $(seq {len(run[0]) // len(run[1])}))"'"""
