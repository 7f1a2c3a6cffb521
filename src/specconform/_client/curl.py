"""A request as a command that an operator can paste."""

import json
import shlex

from specconform._client.load import Request


def curl(request: Request) -> str:
    body = shlex.quote(json.dumps(request.body, separators=(",", ":")))
    return f'curl "$URL{request.path}" -H "Content-Type: application/json" -d {body}'
