import ast

import pytest
from harness import ROOT

import specconform

PROMISED = """
BadReply Check CheckSettings Completion CompletionRequest ControlClient Counters Deployment Engine EngineClient Finding
Gpu Hardware HttpRequest Instance Launcher Log MemoryReading Pair Refusal Result Runner Server ServerSettings
SpecDecodeCounts SpecconformError Verdict paired
"""
EXAMPLES = ["test_answers.py", "record_and_judge.py", "plugin/reply_length.py", "plugin/mini_llama.py"]


def test_the_public_names_are_pinned():
    assert specconform.__all__ == PROMISED.split()
    assert [getattr(specconform, name).__name__ for name in specconform.__all__] == PROMISED.split()
    assert not hasattr(specconform, "Session")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_uses_only_public_names(name):
    used = set()
    for node in ast.walk(ast.parse((ROOT / "examples" / name).read_text())):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            used.add(ast.unparse(node))
    ours = {each.removeprefix("specconform.") for each in used if each.startswith("specconform.")}
    assert ours and ours <= set(specconform.__all__)
