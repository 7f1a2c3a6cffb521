"""Where an SGLang wheel declares the names that a client or a command line can use."""

import ast
import re

import wheel_source as source
from wheel_source import Wheel

PROTOCOL = r"srt/entrypoints/openai/protocol\.py"
# SGLang has well over a thousand variables and settings. Only those on these subjects are kept: widen at need.
VARIABLES = re.compile(
    r"CACHE_(DIR|PATH)|WORKSPACE_BASE|SIMULATE|_SPEC_|HEALTH|CONTEXT_LEN|DETERMINISTIC|_HOST_IP|API_KEY|USE_CPU"
)
SETTINGS = re.compile(
    r"^(speculative_|max_|model_|served_|tokenizer_|(tp|pp|dp|ep|page)_size|device|dtype|revision|quantization)"
    r"|context_length|mem_fraction|chunked_prefill|mixed_chunk|radix_cache|overlap_schedule|cuda_graph$|kv_cache_dtype"
    r"|attention_backend|sampling_|random_seed|deterministic|stream|enable_metrics$|api_key|schedule_policy"
    r"|torch_compile$|cache_report|trust_remote|load_format"
)


def settings(wheel: Wheel) -> dict[str, ast.expr]:
    found = wheel.fields(r"srt/server_args\.py", "ServerArgs")
    for group in source.nodes(wheel.modules("srt/arg_groups/fields/"), ast.ClassDef):
        found |= source.own_fields(group)
    return found


def setting_flags(name: str, annotation: ast.expr) -> set[str]:
    """Only a field annotated with help text or with Arg(...) becomes a flag."""
    if not ast.unparse(annotation).startswith(("A[", "Annotated[")):
        return set()
    arguments = source.calls(annotation, "Arg")
    options = source.keywords(arguments[0]) if arguments else {}
    described = arguments or any(not isinstance(each, ast.Call) for each in annotation.slice.elts[1:])
    if not described or "no_cli" in options:
        return set()
    flags = set(source.literals([options.get("cli_name")]) or [source.flag(name)])
    flags |= source.strings(options.get("aliases", []))
    return source.with_negations(flags) if "BooleanOptionalAction" in ast.unparse(annotation) else flags


def flags(wheel: Wheel) -> set[str]:
    by_hand = source.calls(wheel.functions(r"srt/server_args\.py", "add_cli_args"), "add_argument")
    from_fields = (setting_flags(name, annotation) for name, annotation in settings(wheel).items())
    return set().union(*map(source.declared_flags, by_hand), *from_fields)


def algorithms(wheel: Wheel) -> set[str]:
    assigned = source.assignments(wheel.classes("srt/speculative/", "SpeculativeAlgorithm"))
    members = {ast.unparse(target) for target, value in assigned if ast.unparse(value) == "auto()"}
    # NEXTN is no member: it is rewritten before the lookup.
    aliases = source.strings(wheel.modules("srt/arg_groups/speculative_hook")) & {"NEXTN"}
    return (members | aliases) - {"NONE"}


def generate_reply(wheel: Wheel) -> set[str]:
    writers = wheel.modules(r"srt/(managers/tokenizer_manager|speculative/|observability/req_time|utils/)", "meta_info")
    meta_info = source.keys_written(writers, "meta_info")
    for record in source.nodes(writers, ast.ClassDef):
        if any(getattr(member, "name", "") == "to_meta_info" for member in record.body):
            meta_info |= set(source.own_fields(record))
    classes = source.nodes(wheel.modules("srt/managers/", "class BaseFinishReason"), ast.ClassDef)
    reasons = [each for each in classes if "BaseFinishReason" in map(ast.unparse, each.bases)]
    meta_info |= {f"finish_reason.{key}" for key in source.dict_keys(reasons)}
    return source.keys_written(writers, "out_dict") | {f"meta_info.{key}" for key in meta_info}


def server_info(wheel: Wheel) -> set[str]:
    arguments = set(filter(SETTINGS.search, settings(wheel)))
    top = source.dict_keys(wheel.functions("srt/entrypoints/http_server", "server_info"))
    top |= source.keys_written(wheel.functions("srt/", "build_server_info"), "result")
    top |= source.keys_written(wheel.functions(r"srt/managers/scheduler\.py", "get_init_info"), "result_dict")
    state = source.keys_written(wheel.functions("srt/managers/scheduler", "get_internal_state"), "ret")
    state |= source.keys_written(wheel.modules("srt/managers/scheduler_components/", "get_internal_state("), "state")
    state |= {f"memory_usage.{key}" for key in source.dict_keys(wheel.functions("srt/managers/", "build_memory_usage"))}
    # Each internal state repeats the settings. They are listed once, at the top.
    return arguments | top | {f"internal_states.{key}" for key in state}


def environment(wheel: Wheel) -> set[str]:
    modules = wheel.modules(r"srt/environ\.py")
    declared = {ast.unparse(target) for target, _ in source.assignments(modules)} | source.strings(modules)
    return {name for name in declared if re.fullmatch(r"[A-Z]+_[A-Z0-9_]+", name) and VARIABLES.search(name)}


def names(wheel: Wheel) -> dict:
    sampling = {f"sampling_params.{field}" for field in wheel.fields("srt/sampling/", "SamplingParams")}
    commands = source.calls(wheel.modules(r"cli/main\.py"), "add_parser")
    return {
        "commands": {name for call in commands for name in source.literals(call.args)},
        "flags": flags(wheel),
        "speculative_methods": algorithms(wheel),
        "request_keys": {
            "/generate": set(wheel.fields("srt/managers/io_struct", "GenerateReqInput")) | sampling,
            "/tokenize": set(wheel.fields(PROTOCOL, "TokenizeRequest")),
            "/detokenize": set(wheel.fields(PROTOCOL, "DetokenizeRequest")),
        },
        "response_keys": {
            "/generate": generate_reply(wheel),
            "/tokenize": wheel.nested_fields(PROTOCOL, "TokenizeResponse"),
            "/detokenize": wheel.nested_fields(PROTOCOL, "DetokenizeResponse"),
            "/server_info": server_info(wheel),
            "/v1/models": wheel.nested_fields(PROTOCOL, "ModelList"),
        },
        "routes": source.routes(wheel.modules(r"srt/entrypoints/(http_server|v1_loads)\.py"))
        | source.routes(wheel.modules("srt/", 'Mount("/metrics"')),
        "metrics": source.metrics(wheel.modules("srt/observability/", '"sglang:'), "sglang"),
        "environment": environment(wheel),
    }
