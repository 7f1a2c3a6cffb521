"""`suites/` states every finding code, and a check's name stays in its own folder."""

import ast

import pytest
from harness import ROOT

from specconform._matrix.checks import installed_checks

SOURCE = ROOT / "src" / "specconform"
# The same words in the OpenAI API, HTTP's Accept-Encoding, Docker's options and a pod's status.
HOMONYMS = {
    "engines": {"logprobs"},
    "_client": {"identity"},
    "_prompts": {"identity", "logprobs"},
    "_recipes": {"memory"},
    "launchers": {"memory", "state"},
}


@pytest.mark.parametrize("name", installed_checks())
def test_a_suite_has_a_property_for_each_finding_code_of_its_check(name):
    module = ast.parse((ROOT / "suites" / f"test_{name}.py").read_text())
    (properties,) = (ast.literal_eval(node.value) for node in module.body if isinstance(node, ast.Assign))
    assert sorted(properties) == sorted(installed_checks()[name].codes)


def test_no_code_outside_the_checks_names_one():
    names, found = set(installed_checks()) - {"regression"}, {}
    for path in SOURCE.rglob("*.py"):
        if not path.is_relative_to(SOURCE / "checks"):
            constants = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            if named := constants & names - HOMONYMS.get(path.relative_to(SOURCE).parts[0], set()):
                found[path] = named
    assert found == {}
