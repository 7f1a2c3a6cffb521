import json
import subprocess

import pytest

from specconform._client.curl import curl
from specconform._client.exchange import HttpRequest

# In place of curl: prints the body that it was given.
STAND_IN = 'curl() { if [ "${!#}" = @- ]; then cat; else printf %s "${!#}"; fi; }'


@pytest.mark.parametrize(
    "prompt",
    ["it's $(x) `y` \\ \n", [7, 8, 9] * 50_000, [1, *[5] * 99, 2, *[30, 4] * 40]],
    ids=["text", "one run", "two runs"],
)
def test_the_command_is_short_and_sends_the_same_body(prompt):
    command = curl(HttpRequest("/go", {"prompt": prompt}, streamed=False))
    assert len(command) < 300
    assert json.loads(subprocess.check_output(["bash", "-c", f"{STAND_IN}; {command}"])) == {"prompt": prompt}
