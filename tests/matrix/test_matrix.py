import re
import shlex
from typing import get_args

import pytest
from harness import ROOT

from specconform._base.errors import InputError
from specconform._cli import main
from specconform._matrix.checks import installed_checks
from specconform._matrix.schema import MatrixFile
from specconform._matrix.values import Table
from specconform._runner.options import Options, load_matrix

LEAST = """\
[engines.vllm]
image = "vllm/vllm-openai:v0.35.0"

[models.fp8]
path = "Qwen/Qwen3.6-35B-A3B-FP8"

[drafts.mtp]
method = "mtp"
k = [1, 3]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "specconform.toml").write_bytes(text.encode(encoding))
        return load_matrix(Options(here=tmp_path))

    return load


@pytest.mark.parametrize("words", ["plan --git", "merge", "run --matrix", "nothing"])
def test_a_bad_option_is_bad_input_and_not_an_interruption(words):
    with pytest.raises(SystemExit) as ended:
        main(words.split())
    assert ended.value.code == 4


def test_init_says_what_it_left_out_and_guessed(tmp_path, capsys):
    path = tmp_path / "matrix.toml"
    assert main(["init", f"--matrix={path}", "vllm", "serve", "acme/model", "--port", "3"]) == 0
    left_out, greedy, guessed, _ = capsys.readouterr().out.splitlines()
    assert "generation_config.json" in greedy
    assert (left_out, guessed) == (
        "Left out of your command line: --port.",
        "Your command line sets no speculation, so the draft is a guess.",
    )
    assert {f"# {left_out}", f"# {guessed}"} <= set(path.read_text().splitlines())


def test_the_first_workload_keeps_its_ladder_when_it_is_given_a_file(load):
    workloads = load(f'{LEAST}[workloads.sharegpt]\npath = "chats.json"').workloads
    assert [workload.concurrency for workload in workloads.values()] == [[1, 8, 32], [1], [1], [1]]


def test_engines_models_and_drafts_make_a_whole_matrix(load):
    matrix = load(LEAST)
    assert list(matrix.cases) == ["vllm-fp8-mtp-k1", "vllm-fp8-mtp-k3"]
    assert [workload.dataset for workload in matrix.workloads.values()] == [
        "sharegpt",
        "math-level5",
        "bundled-code",
        "bundled-tools",
    ]


def test_bundled_prompts_never_go_by_the_name_sharegpt(load):
    assert list(load('profile = "quick"\n' + LEAST).workloads) == ["chat", "reasoning", "code", "tools"]
    named = load('profile = "quick"\n' + LEAST + "[checks.acceptance]\nmin_length = { sharegpt = 1.5 }")
    assert named.workloads["sharegpt"].dataset == "sharegpt"


def test_a_draft_fits_only_the_models_and_engines_that_it_names(load):
    more = '[engines.sglang]\ncommand = "sglang"\n[models.b]\npath = "x/b"\n[drafts.n]\nmethod = "ngram"\nk = 2\n'
    matrix = load(LEAST + 'models = "fp8"\nengines = ["vllm"]\n' + more + 'models = ["b"]')
    assert list(matrix.cases) == ["vllm-fp8-mtp-k1", "vllm-fp8-mtp-k3", "vllm-b-n-k2", "sglang-b-n-k2"]


def test_limits_for_a_case_lie_over_the_common_ones(load):
    limits = '[checks.acceptance]\nmin_length = { code = 1.5, tools = 1.6 }\n[cases."*-k3".checks.acceptance]\nmin_length.code = 3'
    floors = [case.checks.acceptance.min_length for case in load(LEAST + limits).cases.values()]
    assert floors == [{"code": 1.5, "tools": 1.6}, {"code": 3, "tools": 1.6}]


@pytest.mark.parametrize(
    ("limits", "checks"),
    [
        ('cold_start.workload = "repetitive"', []),
        ('memory.workload = "repetitive"', []),
        ('acceptance.min_rate.repetitive = 0.5\nmemory.workload = "repetitive"', ["acceptance"]),
        ("speedup.min_ratio.repetitive = 1.2", ["acceptance", "speedup"]),
    ],
)
def test_only_a_floor_adds_a_test_on_repetitive_prompts(load, limits, checks):
    matrix = load(f"{LEAST}[checks]\n{limits}")
    case = matrix.cases["vllm-fp8-mtp-k3"]
    assert [check for check in installed_checks() if "repetitive" in matrix.workloads_of(case, check)] == checks


ALIKE = """
engines = { a = { kind = "vllm", command = "old" }, a-b = { kind = "vllm", command = "new" } }
models = { b-c = { path = "org/one", engines = "a" }, c.path = "org/two" }
drafts.x = { method = "mtp", k = 1, engines = "a" }
drafts.y = { method = "mtp", k = 1, engines = "a-b" }
"""


def test_an_engine_and_model_that_spell_like_another_pair_get_a_group_of_their_own(load):
    groups = {case.id: case.group for case in load(ALIKE).cases.values()}
    assert groups == {"a-b-c-x-k1": "a+b-c", "a-c-x-k1": "a-c", "a-b-c-y-k1": "a-b+c"}
    with pytest.raises(InputError, match=r"speedup\.versus"):
        load(ALIKE + 'cases."a-b-c-x-k1".checks.speedup.versus = "y"')


def test_variables_come_from_the_environment(load, monkeypatch):
    monkeypatch.setenv("TAG", "v0.34.0")
    matrix = load(LEAST.replace("vllm/vllm-openai:v0.35.0", "${UNSET_REPO:-mine/vllm}:${TAG}"))
    assert matrix.file.engines["vllm"].image == "mine/vllm:v0.34.0"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_as_people_save_it_reads_the_same(load, encoding):
    typed = LEAST.replace("[engines.vllm]", "\n[Engines.vLLM]").replace('method = "mtp"', 'Method = "MTP"')
    assert load(typed.replace("\n", "\r\n"), encoding).tables() == load(LEAST).tables()


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (
            "[checks.acceptance]\nmin_lenght = 2",
            "line 11: checks.acceptance.min_lenght: unknown key; did you mean 'min_length'?",
        ),
        ("[checks.identty]", "line 10: checks.identty: unknown key; did you mean 'identity'?"),
        (
            "[checks.acceptance]\nmin_rate = 66",
            "line 11: checks.acceptance.min_rate: 66 is not a share between 0 and 1; for 66% write 0.66",
        ),
        ("[checks.acceptance]\nmin_length = 0.66", "meant as min_rate?"),
        ('args = ["--spec-tokens", 5]', "leave out --spec-tokens: k sets it"),
        ('[models.b]\npath = "a/b"\nargs = ["--speculative-config.method", "ngram"]', "as one JSON object"),
        ("env.CUDA_VISIBLE_DEVICES = 1", "the run hands out GPUs"),
        ('[engines.llamacpp]\ninstall = 9222\nargs = ["-md", "d.gguf"]', "the baseline would speculate too"),
        ('[engines.sglang]\nurl = "http://a"\nbaseline_url = "http://b"', "one running server cannot be both"),
        (
            '[models.b]\npath = "a/b"\ncontext = 4096\n[workloads.code]\ninput_tokens = 8000',
            "line 12: models.b.context: vllm-b-mtp-k1: 8000 tokens in",
        ),
        (
            "[checks.acceptance]\nmin_length = { reasonng = 1.5 }",
            "line 11: checks.acceptance.min_length.reasonng: there is no 'reasonng'; did you mean 'reasoning'?",
        ),
        ("[checks.memory]\nmax_peak = 70", "line 11: checks.memory.max_peak: 70 is not a size"),
        ('[checks.memory]\nlevel = "warning"', "did you mean 'warn'?"),
        (
            '[workloads.sharegpt]\ndataset = "bundled-chat"',
            "line 10: workloads.sharegpt: another set may not go by this name",
        ),
        ("[workloads.gsm8]", "did you mean 'gsm8k'?"),
        ('[drafts.e]\nmethod = "eagle3"\nk = 3', "line 11: drafts.e.method: the method eagle3 needs a drafter"),
        ('[drafts.n]\nmethod = "ngram"\nk = 0', "line 12: drafts.n.k"),
        ('[drafts.n]\nmethod = "ngram"', "line 10: drafts.n.k: is missing"),
        ('models = ["fp9"]', "line 10: drafts.mtp.models: there is no 'fp9'"),
        ('[models."../x"]\npath = "a/b"', "it becomes a folder's name"),
        ('[engines.two]\nimage = "a"\ninstall = "b"', "line 10: engines.two: needs exactly one of"),
        ('[engines.mine]\nimage = "a"', "line 10: engines.mine.kind: needs a kind"),
        (
            '[engines.sglang]\nimage = "${NO_SUCH_IMAGE}"',
            "line 11: engines.sglang.image: the environment variable NO_SUCH_IMAGE is not set",
        ),
        (
            '[engines.sglang]\nimage = "a"\n[drafts.s]\nmethod = "suffix"\nk = 2',
            "line 13: drafts.s.method: sglang-fp8-s-k2: SGLang has no method suffix",
        ),
        ("[engines.llamacpp]\ninstall = 6441", "this build of llama.cpp has no method mtp"),
        (
            '[engines.old]\nkind = "vllm"\nimage = "vllm/vllm-openai:v0.23.0"\n[drafts.d]\nmethod = "dspark"\nmodel = "a/b"\nk = 2',
            "vLLM 0.23.0 has no method dspark",
        ),
        ('args = ["--port", 8000]', "line 10: drafts.mtp.args: vllm-fp8-mtp-k1: leave out --host and --port"),
        (
            'env.HF_TOKEN = "hf_abcdefgh"',
            "line 10: drafts.mtp.env: vllm-fp8-mtp-k1: HF_TOKEN holds a secret, and an untrusted image",
        ),
        ("[engines.vllm.container]\nhost_ipc = true", "add trusted = true"),
        (
            '[[known_issues]]\ncase = "*"\ncheck = "memory"\nreason = "r"\n[[known_issues]]\ncase = "sglang-*"\ncheck = "memory"\nreason = "r"',
            "line 15: known_issues[2].case: matches no case",
        ),
        ("k = 2", "is not valid TOML"),
        ("x = " + "[" * 5000, "nested"),
    ],
)
def test_a_slip_is_named_with_its_file_place_and_cause(load, tmp_path, added, message):
    with pytest.raises(InputError) as refused:
        load(LEAST + added)
    assert str(refused.value).startswith(str(tmp_path / "specconform.toml"))
    assert message in str(refused.value)


@pytest.mark.usefixtures("uncounted")
def test_a_floor_that_one_k_cannot_reach_is_pointed_out(load, tmp_path, capsys):
    load(LEAST + "[checks.acceptance]\nmin_length = { sharegpt = 2.5, reasoning = 1.8 }")
    assert main(["plan", "--matrix", str(tmp_path / "specconform.toml")]) == 0
    assert "will fail: vllm-fp8-mtp-k1 cannot reach min_length 2.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("cpu", "2 cases, 3 boots"),
        ("gpu", "2 cases, 3 boots"),
        ("sglang-eagle3", "1 case, 2 boots"),
        ("vllm-mtp", "1 case, 2 boots"),
        ("sglang-cold-start", "6 cases, 8 boots"),
        ("vllm-dspark-sweep", "8 cases, 10 boots"),
        ("vllm-memory-ceiling", "2 cases, 3 boots"),
    ],
)
def test_every_bundled_matrix_plans_with_nothing_installed(name, count, capsys, monkeypatch, tmp_path, request):
    if name not in ("cpu", "vllm-mtp"):
        request.getfixturevalue("uncounted")
    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path))
    assert main(["plan", "--matrix", str(ROOT / "fixtures" / f"{name}.toml")]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == count
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "planned"),
    [
        ("", "Qwen/Qwen3-1.7B --host 0.0.0.0 --port $PORT --max-model-len 4096 --speculative-config"),
        (
            "HF_TOKEN=hf_typed_secret vllm serve Qwen/Q --port 8000 --api-key secret-one secret-two --max_model_len 65536 -tp 2 \\\n"
            """ --kv-cache-dtype fp8 --speculative-config '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":4}'""",
            "vllm serve Qwen/Q --host 127.0.0.1 --port $PORT --max-model-len 65536 --tensor-parallel-size 2 --speculative-config "
            """'{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}' --kv-cache-dtype fp8""",
        ),
        (
            "python -m sglang.launch_server --model Qwen/Q --speculative-algorithm EAGLE3 --speculative-draft-model-path a/b "
            "--speculative-num-steps 4 --speculative-eagle-topk 1 --speculative-num-draft-tokens 5 --mem-fraction-static 0.8",
            "--mem-fraction-static 0.8 --speculative-algorithm EAGLE3 --speculative-draft-model-path a/b "
            "--speculative-num-steps 4 --speculative-eagle-topk 1 --speculative-num-draft-tokens 5",
        ),
        (
            "docker run --gpus all -v ~/.cache/vllm:/root/.cache/vllm vllm/vllm-openai:v0.35.0 --model Qwen/Q --spec-method mtp -sc.num_speculative_tokens 2",
            """in vllm/vllm-openai:v0.35.0: Qwen/Q --host 0.0.0.0 --port $PORT --speculative-config '{"method": "mtp", "num_speculative_tokens": 2}'""",
        ),
    ],
)
@pytest.mark.parametrize("quoted", [True, False])
@pytest.mark.usefixtures("uncounted")
def test_init_writes_a_matrix_that_plans_the_same_server(typed, planned, quoted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "hf_from_environment")
    assert main(["init", *([typed] if quoted else shlex.split(typed.replace("\\\n", "")))]) == 0
    assert "secret" not in (tmp_path / "specconform.toml").read_text()
    assert main(["plan"]) == 0
    assert planned in capsys.readouterr().out


def test_init_overwrites_nothing_and_refuses_what_it_cannot_read(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "ollama", "serve"]) == 4
    (tmp_path / "specconform.toml").write_text("mine")
    assert main(["init"]) == 4
    assert (tmp_path / "specconform.toml").read_text() == "mine"
    assert "exists already" in capsys.readouterr().err


def keys_of(table):
    yield from table.model_fields
    for field in table.model_fields.values():
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Table):
                yield from keys_of(inner)


def test_the_docs_name_every_key():
    pages = "matrix.md", "checks.md", "speed.md", "goodput.md", "upgrades.md"
    docs = "".join((ROOT / "docs" / page).read_text() for page in pages)
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`|\n## \w+", docs, re.DOTALL))))
    tables = MatrixFile, *(check.settings for check in installed_checks().values())
    keys = {key for table in tables for key in keys_of(table)}
    assert {"min_free_gpu", "host_ipc", "max_kv_loss", "reason"} <= keys <= named
