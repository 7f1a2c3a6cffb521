import json
import subprocess

import pytest

from specconform._base.wording import inert
from specconform._client.curl import curl, parse
from specconform._client.exchange import HttpRequest

# In place of curl: prints the body that it was given.
STAND_IN = 'curl() { if [ "${!#}" = @- ]; then cat; else printf %s "${!#}"; fi; }'


@pytest.mark.parametrize(
    "prompt",
    ["it's $(x) `y` \\ \n ###[error]", [7, 8, 9] * 50_000, [1, *[5] * 99, 2, *[30, 4] * 40]],
    ids=["text", "one run", "two runs"],
)
def test_the_command_is_short_and_sends_the_same_body(prompt):
    command = curl(HttpRequest("/go", {"prompt": prompt}, streamed=False))
    assert len(command) < 300
    assert json.loads(subprocess.check_output(["bash", "-c", f"{STAND_IN}; {command}"])) == {"prompt": prompt}
    assert (inert(command), parse(command).body) == (command, {"prompt": prompt})


@pytest.mark.parametrize(
    "damage",
    [
        lambda command: f"{command}; echo 'more'",
        lambda command: command.replace("/go", "/$(echo)"),
        lambda command: command.replace("two", " [9 characters left out; the run folder has them] "),
        lambda command: command[:-9],
    ],
)
def test_only_a_whole_command_of_ours_is_read(damage):
    assert parse(damage(curl(HttpRequest("/go", {"prompt": "one two three"}, streamed=False)))) is None
