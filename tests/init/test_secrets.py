"""No secret is written or printed, wherever a recipe has it."""

import pytest

SECRET = "made_up_value_123"
SERVE = """vllm serve acme/big --speculative-config '{"method":"mtp","num_speculative_tokens":2}'"""
IMAGE = "vllm/vllm-openai:v0.35.0"
RECIPES = {
    "export": f"export HF_TOKEN={SECRET}\n{SERVE}",
    "default": f'export HF_TOKEN="${{API_KEY:-{SECRET}}}"\n{SERVE}',
    "env": f"sudo env HF_TOKEN={SECRET} {SERVE}",
    "flag": f"{SERVE} --api-key one {SECRET} --hf-token={SECRET}",
    "abbreviated": f"{SERVE} --hf-tok {SECRET}",
    "renamed": f"export K={SECRET}\n{SERVE} --api-key $K",
    "another command": f"export T={SECRET}\nhf auth login --token $T\n{SERVE}",
    "this shell's": f"export COPY=$HF_TOKEN OTHER=token-of-this-shell\n{SERVE} --x token-of-this-shell",
    "json": f"""{SERVE} --model-loader-extra-config '{{"secret_access_key": "{SECRET}"}}'""",
    "dotted": f"{SERVE} --model-loader-extra-config.password {SECRET}",
    "url": f"HTTPS_PROXY=http://me:{SECRET}@proxy.invalid {SERVE} --otlp-traces-endpoint http://{SECRET}@o.invalid",
    "header": f"OTEL_EXPORTER_OTLP_HEADERS='authorization=Bearer {SECRET}' {SERVE}",
    "model": f"vllm serve s3://me:{SECRET}@bucket/big",
    "config": f"cat > c.yaml <<E\napi-key: {SECRET}\nE\n{SERVE} --config c.yaml",
    "broken config": f"cat > c.yaml <<E\napi-key: [{SECRET}\nE\n{SERVE} --config c.yaml",
    "short flag": f"llama-server -m big.gguf -hft {SECRET}",
    "stray line": f"{SERVE} --api-key\n{SECRET}",
    "docker": f"docker run -e HF_TOKEN={SECRET} -eVLLM_API_KEY={SECRET} {IMAGE} acme/big --api-key {SECRET}",
    "compose": f"services:\n  a: {{image: '{IMAGE}', command: acme/big, environment: [HF_TOKEN={SECRET}]}}",
    "broken compose": f"services:\n  a:\n    environment: HF_TOKEN: {SECRET}",
    "wrong compose": f"services:\n  a:\n    environment: HF_TOKEN={SECRET}",
    "pod": f"kind: Pod\nspec:\n  containers:\n  - name: a\n    image: {IMAGE}\n    args: [acme/big, --x, $(HF_TOKEN)]\n"
    f"    env: [{{name: HF_TOKEN, value: {SECRET}}}]",
    "unit": f"[Service]\nEnvironment=HF_TOKEN={SECRET}\nExecStart={SERVE} --hf-token ${{HF_TOKEN}}",
}
REFUSED = ("model", "broken config", "broken compose", "wrong compose")


@pytest.mark.parametrize("name", RECIPES)
def test_no_secret_is_written_or_printed(init, name):
    result = init("--from", "recipe", files={"recipe": RECIPES[name]}, status=None, plans=False)
    assert bool(result.text) == (name not in REFUSED), result.said
    assert SECRET not in result.text + result.said
    assert "token-of-this-shell" not in result.text + result.said


def test_a_process_reads_its_secret_from_the_environment(init):
    result = init(f"export HF_TOKEN={SECRET}\nexport OMP_NUM_THREADS=1\n{SERVE}")
    assert result.engine == {"command": ["vllm", "serve"], "env": {"HF_TOKEN": "${HF_TOKEN}", "OMP_NUM_THREADS": "1"}}


def test_an_image_gets_no_secret_and_no_trust(init):
    result = init(RECIPES["docker"])
    assert result.engine == {"image": IMAGE}
    assert [name for name in ("HF_TOKEN", "VLLM_API_KEY", "--api-key") if name not in result.said] == []


def test_a_setting_that_is_only_named_like_a_secret_stays(init):
    flags = ["--max-num-batched-tokens", "131072", "--hf-overrides", '{"eos_token": "<|end_of_turn|>"}']
    assert init("vllm", "serve", "acme/big", *flags).engine["args"] == flags
    flags = ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false"]
    assert init("llama-server", "-m", "big.gguf", *flags).engine["args"] == flags
    assert init("vllm serve acme/secret-model --api-key secret").model == {"path": "acme/secret-model"}
