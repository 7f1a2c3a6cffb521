"""Scripts and wrappers are read as bash would run them."""

import shlex
import subprocess

import pytest

from specconform._recipes import read
from specconform._recipes.launch import Reading

MTP = """--speculative-config '{"method":"mtp","num_speculative_tokens":2}'"""
SERVE = f"vllm serve acme/big {MTP}"
SCRIPTS = [
    r"""probe a\ b 'c  d' "e  \"f\" \g" "" $'h\ti' j\
k --x={\"m\":1} \
    `# a remark` \
    last""",
    r"""A="x  y"; B=; probe $A "$A" $B "$B" "$A $A" pre${A}post "${B:-d e}" ${B:-d e} ${B-no} ${A:+--a "$A"}${B:+no}""",
    r"""X=(a "b c"); X+=(d); E=(); probe "${X[@]}" ${X[@]} "${X[*]}" "${X[1]}" ${#X[@]} "${E[@]}" """,
    r"""N=4; probe "{\"k\": $N, \"m\": \"${N}x\"}" '{"k":'$N'}' '{"k":"'"$N"'"}' $((N + 1)) $(( $N * 2 ))""",
    r"""P=/a/b/C.tar.gz; probe ${P##*/} ${P%.*} ${P%%.*} ${P#/a} ${P,,} "$(dirname "$P")" $(basename $P .gz)""",
    r""": "${D:=7}"; S=${S:-'{"a": 1}'}; probe $D "$S" > /dev/null 2>&1 after""",
    r"""M=b; if [ "$M" = a ]; then V=1; elif [[ $M == b* && ! -z $M ]]; then V=2; else V=3; fi; probe $V""",
    r"""case "${1:-x}" in a|one) V=1;; *) V=2;; esac; [ -n "$V" ] && W=y || W=n; probe $V $W "$@" $#""",
    r"""f() { local v=$1; shift; probe "$v" "$@"; }; main() { f 1 "2 3"; }; main""",
    r"""while [[ $# -gt 0 ]]; do case $1 in one) O=$2; shift 2;; *) shift;; esac; done; probe "$O" """,
    r"""for n in 1 2; do L="$L --n $n"; done; (L=lost); if (( 3 > 2 )); then probe $L; fi""",
    """N=3\nJ=$(cat <<EOF\n{"k": $N,\n "d": "\\$N"}\nEOF\n)\nprobe "$J" "$(printf '%s=%d' a 1)" """,
    r"""C="probe --j '{\"a\": 1}'"; eval "$C" """,
    r"""M=Qwen3; [[ "$M" =~ (qwen3|Qwen3) ]] && A=1; [[ $M =~ ^[0-9]+$ ]] || B=2; probe $A $B $(seq -s ' ' 1 3)""",
    r"""export Q="a b"; bash -c 'probe "$Q" "$1"' name first""",
    r"""if [ -n "$NOT_SET" ]; then S="--s 1"; fi; true && probe $S z 2>/dev/null""",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_command_gets_the_words_that_bash_gives_it(script, tmp_path):
    (probe := tmp_path / "probe").write_text(f"""#!/bin/sh\nprintf '%s\\0' "$@" > {tmp_path}/words\n""")
    probe.chmod(0o755)
    subprocess.run(
        ["bash", "-c", script, "bash", "one", "t w o"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=True
    )
    (launch,) = read.launches(["one", "t w o"], tmp_path / "s.sh", script, Reading())
    assert launch.words == ["probe", *(tmp_path / "words").read_text().split("\0")[:-1]]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f"A=1 nohup {SERVE} > llm.log 2>&1 &", ["nohup", "> llm.log", "2>&1", "&"]),
        (f"sudo -E -u llm env -i A=1 {SERVE} | tee log", ["sudo", "env -i", "tee"]),
        (f"export A=1; ulimit -n 9; exec setsid stdbuf -oL {SERVE}", ["ulimit", "exec", "setsid", "stdbuf"]),
        (f"A=1 timeout -s KILL 9h bash -lc {shlex.quote(SERVE)}", ["timeout"]),
        (f"pkill -f vllm serve ; CUDA_VISIBLE_DEVICES=1 A=1 {SERVE}", ["pkill", "CUDA_VISIBLE_DEVICES"]),
        (f"su - llm -c {shlex.quote(f'A=1 {SERVE}')}", ["su."]),
        (f"A=1 tmux new-session -d -s llm {shlex.quote(SERVE)}", ["tmux"]),
    ],
)
def test_the_words_around_a_server_are_dropped_and_named(init, line, named):
    result = init(line)
    assert result.engine == {"command": ["vllm", "serve"], "env": {"A": "1"}}
    assert result.draft == {"method": "mtp", "k": 2}
    assert [name for name in named if name not in result.said] == []


def test_a_line_that_was_split_already_loses_its_redirections_too(init):
    result = init(*shlex.split(f"export A=1 nohup {SERVE} --x '$B > c' > llm.log 2>&1 &"))
    assert result.engine == {"command": ["vllm", "serve"], "args": ["--x", "$B > c"], "env": {"A": "1"}}


@pytest.mark.parametrize(
    "wrapper", ["uv run --no-sync", "numactl --cpunodebind=0 -m 0", "conda run -n env", "./gpu-lock"]
)
def test_what_chooses_the_servers_environment_stays(init, wrapper):
    assert init(f"nohup {wrapper} {SERVE}").engine == {"command": [*wrapper.split(), "vllm", "serve"]}


def test_a_script_with_its_own_folder_files_and_arguments(init, tmp_path):
    script = """\
#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
source .venv/bin/activate
set -a; . ./settings.env; set +a
[ -d /absent ] || { echo "no weights" >&2; exit 1; }
cat > made.yaml <<EOF
max-model-len: ${LENGTH:-8192}
EOF
ARGS=(--config made.yaml  # its own
      --chat-template t.jinja)
if [ "${1:-}" = fast ]; then ARGS+=(-sc "{\\"method\\": \\"mtp\\", \\"num_speculative_tokens\\": $K}"); fi
exec vllm serve weights "${ARGS[@]}" --port "$PORT" $EXTRA_ARGS
"""
    files = {"d/run.sh": script, "d/settings.env": "K=4\n", "d/t.jinja": ""}
    result = init("--from", "d/run.sh", "fast", files=files)
    assert result.engine == {
        "command": [f"{tmp_path}/d/.venv/bin/vllm", "serve"],
        "context": 8192,
        "args": ["--chat-template", f"{tmp_path}/d/t.jinja"],
        "env": {"K": "4"},
    }
    assert (result.model, result.draft) == ({"path": f"{tmp_path}/d/weights"}, {"method": "mtp", "k": 4})
    assert "EXTRA_ARGS" in result.said
    assert not (tmp_path / "d" / "made.yaml").exists()


def test_nothing_in_a_script_is_run(init, tmp_path):
    init("--from", "s.sh", files={"s.sh": f"touch a\nX=$(touch b)\necho > c\n{SERVE} > d"})
    assert {path.name for path in tmp_path.iterdir()} == {"s.sh", "specconform.toml"}


def test_a_variable_comes_from_this_shell_or_is_left_to_the_matrix(init, monkeypatch):
    monkeypatch.setenv("TP", "2")
    script = f'TP=$(nvidia-smi -L | wc -l)\nexport PATH=/opt/bin:$PATH\nvllm serve "$MODEL" -tp $TP {MTP}'
    result = init("--from", "s.sh", files={"s.sh": script}, plans=False)
    assert (result.model["path"], result.engine["tensor_parallel"]) == ("${MODEL}", 2)
    assert result.engine["env"] == {"PATH": "/opt/bin:${PATH}"}
    assert "MODEL" in result.said
    assert "TP" in result.said


def test_of_several_servers_the_one_that_speculates_is_adopted(init):
    result = init("--from", "s.sh", files={"s.sh": f"vllm serve acme/embedder &\n{SERVE}\n"})
    assert result.model == {"path": "acme/big"}
    assert "s.sh, line 1" in result.said


def test_a_server_behind_a_check_that_it_is_not_running_is_found(init):
    assert init(f"if pgrep vllm; then echo up; else {SERVE}; fi").draft["k"] == 2


def test_flags_that_the_shell_would_never_pass_are_named(init):
    result = init("--from", "s.sh", files={"s.sh": f"{SERVE} \\\n  # --seed 1 \\\n  --enforce-eager\n"})
    assert "args" not in result.engine
    assert "--enforce-eager (s.sh, line 3" in result.said


@pytest.mark.parametrize(
    "script",
    ["f() { f; }; f", ". ./s.sh", "A=aaaaaaaa\n" + "A=$A$A\n" * 40, 'vllm serve "$1"', "if then (", "\0\0\0x\0a"],
)
def test_a_script_that_cannot_be_followed_is_refused_by_name(init, script):
    assert "s.sh" in init("--from", "s.sh", files={"s.sh": script}, status=4).said
