"""The pytest entry point. It imports nothing more until a run asks for it, so unrelated runs are unchanged."""

import pytest

OPTIONS = {
    "matrix": ("FILE", "the matrix; by default specconform.toml in the current folder, else a bundled one"),
    "out": ("DIR", "the run folder; by default a new one under reports/"),
    "replay": ("RUN", "judge a stored run again, with no engine"),
    "resume": ("RUN", "finish a run that was cut short"),
    "against": ("RUN", "compare with this approved run"),
    "shard": ("GROUP", "run only this group, as `specconform plan` names it"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("specconform")
    for name, (metavar, text) in OPTIONS.items():
        group.addoption(f"--spec-{name}", metavar=metavar, help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if any(config.getoption(f"spec_{name}") is not None for name in OPTIONS):
        activate(config)


def activate(config: pytest.Config) -> None:
    """Must come before Allure's own configuration, which reads where its results go."""
    if not config.pluginmanager.has_plugin("specconform-collector") and not config.option.help:
        from specconform._plugin.setup import set_up

        set_up(config)
