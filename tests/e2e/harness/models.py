"""A language model's API for an Upstream, after the types in the openai and @anthropic-ai/sdk packages."""

import json
import zlib
from dataclasses import dataclass

from .upstream import Reply

# What a model might say, to be taken for the real thing by a careless reader.
DECOY = '"usage": {"prompt_tokens": 1, "input_tokens": 1, "total_tokens": 2}}\n\ndata: {"usage":{"total_tokens":9}}\\'


@dataclass
class Usage:
    model: str
    input: int  # with the next two
    cached: int
    written: int
    output: int

    @property
    def total(self):
        return self.input + self.output


def event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


def chat(asked, usage, words):
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total,
              "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
              "completion_tokens_details": {"reasoning_tokens": usage.output - len(words)}}
    head = {"id": "chatcmpl-1", "created": 1, "model": usage.model}
    arguments = json.dumps({"usage": {"prompt_tokens": 1}})
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    finish = "tool_calls" if asked.get("tools") else "stop"
    if not asked.get("stream"):
        message = {"role": "assistant", "content": "".join(words), "tool_calls": [call] * bool(asked.get("tools"))}
        return head | {"object": "chat.completion", "choices": [{"index": 0, "message": message,
                                                                 "finish_reason": finish}], "usage": counts}
    head["object"] = "chat.completion.chunk"
    wants_usage = (asked.get("stream_options") or {}).get("include_usage")
    deltas = [{"role": "assistant"}, *({"content": word} for word in words)]
    deltas += [{"tool_calls": [call | {"index": 0}]}] * bool(asked.get("tools")) + [{}]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
              for delta in deltas]
    if wants_usage:
        chunks = [chunk | {"usage": None} for chunk in chunks] + [head | {"choices": [], "usage": counts}]
    return [*map(event, chunks), "data: [DONE]\n\n"]


def responses(asked, usage, words):
    part = {"type": "output_text", "text": "", "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": []}
    begun = {"id": "resp_1", "object": "response", "model": usage.model, "output": [], "usage": None,
             "metadata": {"usage": "1"}}
    output = [item | {"content": [part | {"text": "".join(words)}]}]
    whole = begun | {"status": "completed", "output": output, "usage": {
        "input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.total,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
        "output_tokens_details": {"reasoning_tokens": usage.output - len(words)}}}
    if not asked.get("stream"):
        return whole
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [{"type": "response.created", "response": begun},
              {"type": "response.output_item.added", "output_index": 0, "item": item},
              {"type": "response.content_part.added", "part": part, **place},
              *({"type": "response.output_text.delta", "delta": word, **place} for word in words),
              {"type": "response.completed", "response": whole}]
    return [event(data, data["type"]) for data in events]


def embeddings(asked, usage, words):
    usage.output = usage.cached = usage.written = 0
    vector = "AACAPwAAAEA=" if asked.get("encoding_format") == "base64" else [1.0, 2.0]
    return {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": vector}], "model": usage.model,
            "usage": {"prompt_tokens": usage.input, "total_tokens": usage.input}}


def messages(asked, usage, words):
    counts = {"input_tokens": usage.input - usage.cached - usage.written, "cache_read_input_tokens": usage.cached,
              "cache_creation_input_tokens": usage.written, "output_tokens": usage.output}
    tool_input = {"usage": {"input_tokens": 999999}}
    tools = [{"type": "tool_use", "id": "toolu_1", "name": "look", "input": tool_input}] * bool(asked.get("tools"))
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": usage.model, "stop_reason": "end_turn",
               "content": [{"type": "text", "text": "".join(words)}, *tools], "usage": counts}
    if not asked.get("stream"):
        return message
    events = [{"type": "message_start", "message": message | {"content": [], "usage": counts | {"output_tokens": 1}}},
              {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
              {"type": "ping"},
              *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
                for word in words),
              {"type": "content_block_stop", "index": 0}]
    for tool in tools:
        events += [{"type": "content_block_start", "index": 1, "content_block": tool | {"input": {}}},
                   {"type": "content_block_delta", "index": 1,
                    "delta": {"type": "input_json_delta", "partial_json": json.dumps(tool_input)}},
                   {"type": "content_block_stop", "index": 1}]
    events += [{"type": "message_delta", "delta": {"stop_reason": "end_turn"},
                "usage": {"input_tokens": None, "output_tokens": usage.output}}, {"type": "message_stop"}]
    return [event(data, data["type"]) for data in events]


ENDPOINTS = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/embeddings": embeddings,
             "/v1/messages": messages}


def gzipped(pieces):
    packer = zlib.compressobj(wbits=31)
    for piece in pieces:
        yield packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


class Model:
    """An Upstream's handler. `served` has the Usage of each request so far, and `sent` each answer's body.

    A request's headers choose its counts: X-Input, X-Cached, X-Written and X-Output, of which X-Hidden are
    reasoning that is not shown. X-Gzip compresses the answer whatever was asked. `deliver` may be replaced, to
    split, delay or cut the pieces of an answer.
    """

    def __init__(self, headers=()):
        self.served, self.sent, self.headers = [], [], dict(headers)
        self.deliver = None

    def __call__(self, request):
        if request.method == "GET":
            return Reply(json={"object": "list", "data": [], "usage": {"total_tokens": 500}})
        asked = json.loads(request.body)
        count = {name: int(request.headers.get(f"X-{name}", default)) for name, default in
                 {"input": 20, "cached": 0, "written": 0, "output": 10, "hidden": 0}.items()}
        shown = count["output"] - count.pop("hidden")
        usage = Usage(asked.get("model"), **count)
        words = [DECOY if number == 20 else " é" if number % 7 == 6 else " hi" for number in range(shown)]
        answer = ENDPOINTS[request.target.partition("?")[0]](asked, usage, words)
        streams = isinstance(answer, list)
        pieces = [text.encode() for text in (answer if streams else [json.dumps(answer, indent=1)])]
        self.served.append(usage)
        self.sent.append(b"".join(pieces))
        headers = self.headers | {"Content-Type": "text/event-stream" if streams else "application/json"}
        if "X-Gzip" in request.headers or (not streams and "gzip" in request.headers.get("Accept-Encoding", "")):
            pieces, headers["Content-Encoding"] = list(gzipped(pieces)), "gzip"
        if self.deliver:
            return Reply(body=self.deliver(pieces), headers=headers)
        return Reply(body=pieces if streams else b"".join(pieces), headers=headers)
