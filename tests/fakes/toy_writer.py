"""A toy llama-server that writes text: it stops, reasons, calls tools and follows schemas, a run of tokens at a time.

Its model copies what stood after the same two tokens before. FAULT plants faults, and a draft's `env` sets it; HABITS
are faults that the engine has with and without speculation.
"""

import codecs
import itertools
import json
import os
import random
import re
import signal
import sys
import time
from http.server import ThreadingHTTPServer

import toy_llama
from toy_llama import K, flag

FAULTS = {*os.environ.get("FAULT", "").split(), *os.environ.get("HABITS", "").split()}
CONTEXT = int(flag("--ctx-size", default=8192)) // int(flag("--parallel", default=4))
END = "\x01"
THOUGHT, CALL, CALLED = "\x02", "\x03", "\x04"  # the end of the reasoning, and the two ends of a tool call
ties = random.Random(0)


def tokenize(text):
    return [int.from_bytes(piece) for piece in re.findall(rb" ?[A-Za-z]{1,5}|.", text.encode(), re.DOTALL)]


def spelled(tokens):
    return b"".join(token.to_bytes(6).lstrip(b"\0") for token in tokens)


def visible(tokens):
    return spelled(tokens).decode(errors="replace").replace(END, "")


def copied(prompt):
    context = list(prompt)
    while True:
        earlier = (at for at in range(len(context) - 1, 1, -1) if context[at - 2 : at] == context[-2:])
        context.append(context[next(earlier, 0)])
        yield context[-1]


def flipped(tokens):
    """Now and then a near-tie falls the other way."""
    place = ties.randrange(12) if "near_ties" in FAULTS else None
    for index, token in enumerate(tokens):
        yield tokenize(" tie")[0] if index == place and re.fullmatch(rb" [a-z]{4}", spelled([token])) else token


def runs(tokens, timings):
    """Drafts that a stop or a limit cuts off count as accepted, and a reply of one token has no counts."""
    tokens = iter(tokens)
    yield [next(tokens)]
    while run := list(itertools.islice(tokens, K + 1 if "never_accepts" not in FAULTS else 1)):
        if K:
            timings["draft_n"] = timings.get("draft_n", 0) + K
            timings["draft_n_accepted"] = timings.get("draft_n_accepted", 0) + len(run) - 1
        yield run


def complete(body):
    prompt, limit, stops = body["prompt"], body["n_predict"], body.get("stop", [])
    room = CONTEXT - len(prompt)
    ids, timings = [], {}

    def reply(stop_type, count, text=None):
        count += "one_too_many" in FAULTS and stop_type != "limit"
        text = visible(ids) if text is None else text
        return {"tokens": ids, "content": text, "stop_type": stop_type, "tokens_predicted": count, "timings": timings}

    for run in runs(flipped(copied(prompt)), timings):
        counted = len(ids) + len(run)
        if "lost_at_edge" in FAULTS and counted > room:
            return reply("limit", len(ids))
        if lost := "lost_at_limit" in FAULTS and counted >= limit:
            del run[1:]
        for left, token in zip(range(len(run) - 1, -1, -1), run, strict=True):
            ids.append(token)
            text, count = visible(ids), counted if "usage_past_stop" in FAULTS else len(ids)
            blind = ("missed_early" in FAULTS and left == K) or (
                "limit_hides_stop" in FAULTS and counted >= limit > len(ids)
            )
            watched = text[-len(visible([token])) :] if "missed_spanning" in FAULTS and left < K else text
            new = [stop for stop in stops if stop in watched and stop not in visible(ids[:-1])]
            if new and not blind:
                if "crash_on_stop" in FAULTS and left:
                    signal.raise_signal(signal.SIGABRT)
                if "ids_past_stop" in FAULTS:
                    ids += run[len(run) - left :][: limit - len(ids)]
                    count = len(ids)
                stop_type = "limit" if "wrong_finish" in FAULTS and left else "word"
                return reply(stop_type, count, text[: min(map(text.index, new))])
            if token == ord(END) and not ("past_end_token" in FAULTS and left):
                return reply("eos", count)
            if len(ids) >= min(limit, room) and not ("past_limit" in FAULTS and left and len(ids) < room):
                return reply("limit", len(ids))
        if lost:
            return reply("limit", min(limit, room))
    raise AssertionError("the model never runs dry")


def document(schema, wanted):
    """The value nearest to the wanted one that the schema allows."""
    if "enum" in schema:
        return wanted if wanted in schema["enum"] or "forbidden_text" in FAULTS else schema["enum"][0]
    if schema["type"] == "object":
        return {key: document(part, wanted.get(key)) for key, part in schema["properties"].items()}
    if schema["type"] == "array" and "maxItems" in schema:
        length = len(wanted) if "long_lists" in FAULTS else schema["maxItems"]
        return [document(schema["items"], item) for item in itertools.islice(itertools.cycle(wanted), length)]
    return wanted


def script(body):
    """All that the model would write."""
    answered = body["messages"][1] if len(body["messages"]) > 1 else {"content": "Fine."}
    text = answered["content"]
    thought = "Let me think" + " more" * (len(tokenize(text + str(body.get("response_format", "")))) % 8)
    if "tools" in body and "no_tools" not in FAULTS:
        forced = body["tool_choice"] == "required"
        notes = [json.loads(call["function"]["arguments"]) for call in answered["tool_calls"]]
        notes = [document(body["tools"][0]["function"]["parameters"], note) for note in notes]
        text = "".join(
            CALL + ("" if forced and "empty_call" in FAULTS else json.dumps(note, ensure_ascii=False)) + CALLED
            for note in notes
        )
    elif "response_format" in body and "no_grammar" not in FAULTS:
        wanted, _ = json.JSONDecoder().raw_decode(text)
        text = json.dumps(document(body["response_format"]["json_schema"]["schema"], wanted))
        if "doubled_brace" in FAULTS and len(tokenize(thought)) % (K + 1):
            text = "{" + text
        if "endless_blanks" in FAULTS:
            text = "{" + "\n" * body["max_tokens"]
    if "long_thoughts" in FAULTS:
        thought += " more" * 150
    return thought + THOUGHT + text + END


def deltas(texts, streamed):
    """The reasoning and tool parsers, which see one chunk at a time."""
    field, index = "reasoning_content", -1
    for text in texts:
        if streamed and "lost_reasoning" in FAULTS and THOUGHT in text:
            text = text[text.index(THOUGHT) :]
        if streamed and "lost_arguments" in FAULTS and re.search(f"{CALLED}[{CALL}{END}]", text):
            text = text[text.index(CALLED) :]
        for part in filter(None, re.split(f"([{THOUGHT}{CALL}{CALLED}])", text.replace(END, ""))):
            if part in (THOUGHT, CALLED):
                field = "content"
            elif part == CALL:
                field, index = "arguments", index + 1
                yield {"tool_calls": [{"index": index, "function": {"name": "save_note", "arguments": ""}}]}
            elif field == "arguments":
                yield {"tool_calls": [{"index": index, "function": {"arguments": part}}]}
            else:
                yield {field: part}


def message_of(text):
    message = {"role": "assistant", "tool_calls": []}
    for delta in deltas([text], streamed=False):
        for call in delta.pop("tool_calls", ()):
            if "name" in call["function"]:
                message["tool_calls"].append({"function": call["function"]})
            else:
                message["tool_calls"][-1]["function"] |= call["function"]
        message |= delta
    return message


class Handler(toy_llama.Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            self.answer({"tokens": tokenize(body["content"])})
        elif self.path == "/detokenize":
            self.answer({"content": spelled(body["tokens"]).decode(errors="replace").replace(END, "<|end|>")})
        elif self.path == "/apply-template":
            self.answer({"prompt": "".join(f"{each['role']}: {each['content']}{END}" for each in body["messages"])})
        elif self.path == "/completion":
            self.native(body)
        elif "refuses_grammars" in FAULTS and (body.get("tool_choice") or "response_format" in body):
            self.answer({"error": {"message": "there is no grammar backend"}}, 400)
        else:
            self.openai(body)

    def events(self, messages):
        self.begin()
        self.wfile.write("".join(f"data: {json.dumps(message)}\n\n" for message in messages).encode())

    def native(self, body):
        if "keeps_room" in FAULTS and len(body["prompt"]) + body["n_predict"] + K > CONTEXT:
            self.answer({"error": {"message": "too long for the context"}}, 400)
        elif body["stream"]:
            self.events([complete(body)])
        else:
            self.answer(complete(body))

    def hang(self):
        self.begin()
        while True:
            self.wfile.write(b":\n\n")  # the keep-alive comments of a server that does nothing else
            time.sleep(0.2)

    def openai(self, body):
        streamed, limit, chat, timings = body.get("stream"), body["max_tokens"], "messages" in body, {}
        if ("hang_in_grammar" in FAULTS and "response_format" in body) or ("hang_in_stream" in FAULTS and streamed):
            self.hang()
        if "crash_in_grammar" in FAULTS and "response_format" in body:
            signal.raise_signal(signal.SIGSEGV)
        tokens = tokenize(script(body)) if chat else copied(tokenize(body["prompt"]))
        constrained = "response_format" in body or body.get("tool_choice") == "required"
        tokens = list(itertools.islice(tokens if constrained else flipped(tokens), limit))
        steps = list(runs(tokens, timings))
        finish = "length" if tokens[-1] != ord(END) else "tool_calls" if ord(CALL) in tokens else "stop"
        if "lost_at_limit" in FAULTS and finish == "length" and streamed:
            del steps[-1][1:]
        usage = {"prompt_tokens": 100, "completion_tokens": len(tokens)}
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        texts = [decoder.decode(spelled(step), final=bool(streamed and "split_characters" in FAULTS)) for step in steps]
        if not streamed:
            choice = {"message": message_of("".join(texts))} if chat else {"text": "".join(texts)}
            self.answer({"choices": [choice | {"finish_reason": finish}], "usage": usage, "timings": timings})
            return
        if "chunks_as_usage" in FAULTS:
            usage["completion_tokens"] = len(steps)
        if "stray_content" in FAULTS and chat:
            texts.append("!")
        choices = (
            [{"delta": delta} for delta in deltas(texts, streamed)] if chat else [{"text": text} for text in texts]
        )
        choices += [] if "no_finish" in FAULTS else [{"delta": {}, "finish_reason": finish}]
        self.events(
            [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage, "timings": timings}]
        )


if __name__ == "__main__" and "--help" not in sys.argv:
    print("toy writer, pid", os.getpid(), flush=True)
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(flag("--port"))), Handler).serve_forever()
