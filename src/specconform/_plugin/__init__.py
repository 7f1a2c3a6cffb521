"""The pytest entry point. It imports nothing more until a run asks for it, so unrelated runs are unchanged."""

import contextlib

import pytest

OPTIONS = {
    "matrix": ("FILE", "the matrix; by default specconform.toml in the current folder, else a bundled one"),
    "out": ("DIR", "the run folder; by default a new one under reports/"),
    "replay": ("RUN", "judge a stored run again, with no engine"),
    "resume": ("RUN", "finish a run that was cut short"),
    "against": ("RUN", "compare with this approved run"),
    "shard": ("GROUP", "run only this group, as `specconform plan` names it"),
    "budget": ("TIME", "cut the samples so that the run takes no longer than this, such as 30m"),
    "like": ("RUN", "estimate times from the speeds of this stored run"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("specconform")
    for name, (metavar, text) in OPTIONS.items():
        group.addoption(f"--spec-{name}", metavar=metavar, help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The first moment at which the run folder is known. Much can end pytest before a run claims it."""
    given, call = early_config.known_args_namespace, early_config.invocation_params
    if given.spec_out and not {"-h", "--help"}.intersection(call.args):
        from specconform._plugin.old_verdict import withdrawn_unless_replaced

        stack = contextlib.ExitStack()
        runs = given.spec_against, given.spec_replay, given.spec_resume
        stack.enter_context(withdrawn_unless_replaced(call.dir, given.spec_out, *runs))
        early_config.add_cleanup(stack.close)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if any(config.getoption(f"spec_{name}") is not None for name in OPTIONS):
        activate(config)


def activate(config: pytest.Config) -> None:
    """Must come before Allure's own configuration, which reads where its results go."""
    if not config.pluginmanager.has_plugin("specconform-collector") and not config.option.help:
        from specconform._plugin.setup import set_up

        set_up(config)
