"""How the operator's server samples a request that sets nothing, as the `request` of a matrix's workloads."""

import contextlib
from collections.abc import Mapping

from specconform._matrix.request import problem_with
from specconform.engines.adopt.server import Reader, Table

_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


def request_of(reader: Reader) -> Table:
    """Empty if nothing says how it samples. A token limit is left out: it would decide how long the run takes."""
    request: Table = {}
    used = []
    for origin, settings in reader.sampling():
        if found := _usable(reader, origin, settings):
            request |= found
            used.append(origin)
    if not used:
        return {}
    reader.say(f"The workloads are sampled as your server would: by {', then '.join(used)}.")
    request = dict(reader.sampling_defaults) | request
    request["top_k"] = max(0, request.get("top_k", 0))
    return {key: value for key, value in request.items() if value != _NEUTRAL.get(key)}


def _usable(reader: Reader, origin: str, settings: object) -> Table:
    found = {}
    for key in ("temperature", *_NEUTRAL):
        if isinstance(settings, Mapping) and (value := settings.get(key)) is not None:
            with contextlib.suppress(ValueError):
                value = float(value) if isinstance(value, str) else value
            if isinstance(value, float):  # a GGUF file has them in single precision
                value = int(value) if key == "top_k" and value.is_integer() else round(value, 6)
            if problem := problem_with(key, value):
                reader.say(f"Left {key} of {origin} out of the workloads' request: it {problem}.")
            else:
                found[key] = value
    return found
