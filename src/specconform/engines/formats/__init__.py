"""The shape of each route's reply, as far as we read it.

It is consulted only after a parser has raised, to tell a malformed reply from a bug in that parser.
"""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, ValidationError


class Format(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    @classmethod
    def format_error(cls, messages: Iterable[object]) -> str | None:
        """The first field that is missing or has the wrong type."""
        for message in messages:
            try:
                cls.model_validate(message)
            except ValidationError as error:
                problem = error.errors()[0]
                return f"{'.'.join(map(str, problem['loc'])) or 'a message'}: {problem['msg'].lower()}"
        return None
