"""What a collected test is to a run."""

import pytest

from specconform._evidence.run import LIVE, Selected

TEST = pytest.StashKey[Selected]()


def selected(item: pytest.Item) -> Selected | None:
    """What a test judges; None if it is none of ours."""
    return item.stash.get(TEST, None)


def is_own(item: pytest.Item) -> bool:
    """Whether the user wrote it, with `live` or without."""
    return (test := selected(item)) is None or test.check == LIVE


def name_of(item: pytest.Item) -> str:
    """Unlike a node id, it stays the same when the checkout moves."""
    return f"{item.path.name}::{item.getmodpath() if isinstance(item, pytest.Function) else item.name}"


def function_of(item: pytest.Item) -> str:
    return getattr(item, "originalname", item.name)
