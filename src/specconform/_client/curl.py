"""A request as a command that an operator can paste."""

import contextlib
import json
import re
import shlex

from specconform._client.exchange import HttpRequest

# A prompt that fills the context is mostly one run of ids over and over, and too long for an argument.
_REPEATED = re.compile(r"(?<=[,\[])((?:\d+,){1,16}?)\1{31,}")
_PRINTF = re.compile(r"""'"\$\(printf '([\d,]{1,200})%\.0s' \$\(seq (\d{1,7})\)\)"'""")
_COMMAND = re.compile(r"""curl "\$URL(/[\w/.-]*)" -H "Content-Type: application/json" -d (?:@- <<< )?'(.*)'""")
_MOST_UNFOLDED = 2**24


def curl(request: HttpRequest) -> str:
    # A CI runner would obey "##[" in a log, so reports break it up. As an escape it stays whole.
    body = shlex.quote(json.dumps(request.body, separators=(",", ":")).replace("##", "#\\u0023"))
    command = start_of(request)
    folded, runs = _REPEATED.subn(_as_printf, body)
    return f"{command} @- <<< {folded}" if runs else f"{command} {body}"


def start_of(request: HttpRequest) -> str:
    return f'curl "$URL{request.path}" -H "Content-Type: application/json" -d'


def parse(command: str) -> HttpRequest | None:
    """The request in a stored command; None if that was shortened, or is anything but what `curl` writes."""
    if not (parts := _COMMAND.fullmatch(command)):
        return None
    if sum(len(run) * int(times) for run, times in _PRINTF.findall(parts[2])) > _MOST_UNFOLDED:
        return None
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(_PRINTF.sub(lambda run: run[1] * int(run[2]), parts[2]).replace("""'"'"'""", "'"))
        if isinstance(body, dict) and " characters left out; " not in command:
            return HttpRequest(parts[1], body, bool(body.get("stream")))
    return None


def _as_printf(run: re.Match[str]) -> str:
    return f"""'"$(printf '{run[1]}%.0s' $(seq {len(run[0]) // len(run[1])}))"'"""
