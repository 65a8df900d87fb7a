"""A reply in the forms of Chat Completions, and of as much of Responses as Codex needs."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
# A tool's name and arguments.
Call = tuple[str, Json]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    # Characters in a chunk, and seconds between chunks.
    piece: int = 16
    pause: float = 0.0

    def pieces(self) -> Iterator[str]:
        for start in range(0, len(self.text), self.piece):
            yield self.text[start : start + self.piece]
            if self.pause:
                time.sleep(self.pause)


def usage(tokens: int) -> Json:
    return {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}


def completion(reply: Reply, calls: list[Json], tokens: int) -> Json:
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"id": "m", "model": "mock", "choices": [choice], "usage": usage(tokens)}


def chat_events(reply: Reply, calls: list[Json], tokens: int) -> Iterator[str]:
    def chunk(delta: Json, finish: str | None = None, **more: object) -> str:
        head = {"id": "m", "object": "chat.completion.chunk", "created": 1, "model": "mock"}
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return "data: " + json.dumps({**head, "choices": [choice], **more})

    yield chunk({"role": "assistant", "content": ""})
    for piece in reply.pieces():
        yield chunk({"content": piece})
    for index, call in enumerate(calls):
        yield chunk({"tool_calls": [{"index": index, **call}]})
    yield chunk({}, "tool_calls" if calls else "stop", usage=usage(tokens))
    yield "data: [DONE]"


def response_events(reply: Reply, calls: list[Json], tokens: int) -> Iterator[str]:
    def event(kind: str, **fields: object) -> str:
        name = f"response.{kind}"
        return f"event: {name}\ndata: " + json.dumps({"type": name, **fields})

    yield event("created", response={"id": "r"})
    if reply.text:
        message = {"type": "message", "id": "m", "role": "assistant"}
        yield event("output_item.added", output_index=0, item={**message, "content": []})
        for piece in reply.pieces():
            yield event("output_text.delta", item_id="m", output_index=0, delta=piece)
        content = [{"type": "output_text", "text": reply.text}]
        yield event("output_item.done", output_index=0, item={**message, "content": content})
    for call in calls:
        item = {"type": "function_call", "call_id": call["id"], **call["function"]}
        yield event("output_item.done", output_index=0, item=item)
    used = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    yield event("completed", response={"id": "r", "usage": used})
