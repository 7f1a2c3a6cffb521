"""One rule says what a secret is: for init, for an untrusted image, and for what a run writes."""

import pytest
from planned import planned

from specconform._base.errors import InputError
from specconform._base.secrets import is_secret_name
from specconform._runner import plan

VALUE = "hunter2hunter2"
PLACES = [{"image": "a/b:1"}, {"image": "a/b:1", "kubernetes": {"namespace": "gate"}}]


@pytest.mark.parametrize(
    "name",
    [
        *("BACKEND_TOKEN", "DEVELOPER_TOKEN", "WHISPER_TOKEN", "SPLUNK_TOKEN", "IMAGE_TOKEN", "--frontend-token"),
        *("DB_PASS", "MYSQL_PWD", "OPENAI_API_KEYS", "AWS_ACCESS_KEY_ID", "-hft", "SECRET_EOS_TOKEN"),
    ],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "engine",
    [
        {"args": ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false"]},
        {"args": ["--bytes-per-token", "163840", "--think-end-token", "</think>"]},
        {"args": ["--hf-overrides", '{"eos_token": "[EOS_TOKEN]", "tool_token": "<|tool_call|>"}']},
        {"args": ["--additional-config", '{"cache_key": "abcdefghij"}'], "env": {"PROXY_AUTH": "disabled"}},
        {"args": ["--tokenizer", "/models/sk-tokenizer-of-the-big-one", "--enable-fusion-pass", "true"]},
        {"env": {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "SKIP_AUTH": "true", "HF_TOKEN": "", "JOB_PWD": "/workspace"}},
    ],
)
def test_an_untrusted_image_gets_ordinary_settings(tmp_path, place, engine):
    assert (
        not plan.redactor_for(planned(tmp_path, "vllm", path="/m", **place, **engine).matrix)
        .text(str(engine))
        .count("***")
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "engine",
    [
        {"env": {"DB_PASS": VALUE}},
        {"env": {"HUB": f"hf_{VALUE}{VALUE}"}},
        {"env": {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {VALUE}"}},
        {"env": {"STORE": f"s3://me:{VALUE}@store/weights"}},
        {"args": ["--model-loader-extra-config", f'{{"s3_secret_access_key": "{VALUE}"}}']},
        {"args": ["--api-k", VALUE]},
        {"command": ["sh", "-c", f'exec vllm serve "$@" --hf-token {VALUE}', "-"]},
    ],
)
def test_a_secret_is_kept_from_an_untrusted_image_and_masked_for_a_trusted_one(tmp_path, place, engine):
    with pytest.raises(InputError, match="holds a secret"):
        planned(tmp_path, "vllm", path="/m", **place, **engine)
    trusted = planned(tmp_path, "vllm", path="/m", container={"trusted": True}, **place, **engine)
    assert VALUE not in plan.redactor_for(trusted.matrix).text(str(engine))
