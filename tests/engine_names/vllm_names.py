"""Where a vLLM wheel declares the names that a client or a command line can use."""

import ast
import re

import wheel_source as source
from wheel_source import Wheel

PROTOCOL = r"(entrypoints/(openai|serve|generate|common)/(.*/)?protocol|logprobs)\.py"
SERVER_OPTIONS = r"entrypoints/(openai|common|launchers)/cli_args\.py"
OTHER_HARDWARE = re.compile(r"ROCM|TPU|XLA|XPU")


def is_switch(annotation: ast.expr | None) -> bool:
    """Booleans gain a --no- form, unless they also take a string."""
    types = set(re.split(r" \| ", ast.unparse(annotation))) if annotation else set()
    return "bool" in types and types != {"bool", "str", "None"}


def engine_flags(wheel: Wheel) -> set[str]:
    functions = wheel.functions(r"engine/arg_utils\.py", "add_cli_args")
    configs = {
        ast.unparse(target): wheel.fields("config/", ast.unparse(value.args[0]))
        for target, value in source.assignments(functions)
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "get_kwargs"
    }
    found = set()
    for call in source.calls(functions, "add_argument"):
        declared = source.declared_flags(call)
        # A declaration takes its type from a config class: **cache_kwargs["block_size"].
        for lookup in source.nodes(call.keywords, ast.Subscript):
            fields = configs.get(ast.unparse(lookup.value), {})
            if any(is_switch(fields.get(name)) for name in source.literals([lookup.slice])):
                declared = source.with_negations(name for name in declared if not name.startswith("--no-"))
        found |= declared
    return found


def server_flags(wheel: Wheel) -> set[str]:
    found = set()
    for call in source.calls(wheel.functions(SERVER_OPTIONS, "make_arg_parser"), "add_argument"):
        found |= source.declared_flags(call)
    for name, annotation in wheel.fields(SERVER_OPTIONS, "FrontendArgs").items():
        found |= source.with_negations([source.flag(name)]) if is_switch(annotation) else {source.flag(name)}
    return found


def flags(wheel: Wheel) -> set[str]:
    found = engine_flags(wheel) | server_flags(wheel)
    if wheel.classes("utils/", "EnableDisableAction"):
        for name in list(found):
            for prefix, opposite in [("--no-enable-", "--disable-"), ("--no-disable-", "--enable-")]:
                if name.startswith(prefix):
                    found.add(opposite + name.removeprefix(prefix))
    return found


def methods(wheel: Wheel) -> set[str]:
    modules = wheel.modules("config/", "SpeculativeMethod")
    aliases = {ast.unparse(target): value for target, value in source.assignments(modules)}

    def expand(name: str) -> set[str]:
        nested = (node.id for node in source.nodes(aliases[name], ast.Name) if node.id in aliases)
        return source.strings(aliases[name]).union(*map(expand, nested))

    return expand("SpeculativeMethod")


def environment(wheel: Wheel) -> set[str]:
    assigned = source.assignments(wheel.modules(r"envs\.py"))
    table = next(value for name, value in assigned if ast.unparse(name) == "environment_variables")
    return {name for name in source.literals(table.keys) if not OTHER_HARDWARE.search(name)}


def names(wheel: Wheel) -> dict:
    def request(*classes: str) -> set[str]:
        return {field for name in classes for field in wheel.fields(PROTOCOL, name)}

    stream_options = {f"stream_options.{field}" for field in request("StreamOptions")}
    return {
        "flags": flags(wheel),
        "speculative_keys": set(wheel.fields("config/", "SpeculativeConfig")),
        "speculative_methods": methods(wheel),
        "request_keys": {
            "/v1/completions": request("CompletionRequest") | stream_options,
            "/tokenize": request("TokenizeCompletionRequest", "TokenizeChatRequest"),
            "/detokenize": request("DetokenizeRequest"),
        },
        "response_keys": {
            "/v1/completions": wheel.nested_fields(PROTOCOL, "CompletionResponse", "CompletionStreamResponse"),
            "/tokenize": wheel.nested_fields(PROTOCOL, "TokenizeResponse"),
            "/detokenize": wheel.nested_fields(PROTOCOL, "DetokenizeResponse"),
            "/v1/models": wheel.nested_fields(PROTOCOL, "ModelList"),
        },
        "routes": source.routes(wheel.modules("entrypoints/", "router") + wheel.modules("entrypoints/", "Mount(")),
        "metrics": source.metrics(wheel.modules("(v1|renderers|entrypoints)/", '"vllm:'), "vllm"),
        "metric_labels": {"vllm:cache_config_info": set(wheel.fields("config/", "CacheConfig"))},
        "environment": environment(wheel),
    }
