"""A scripted model server on loopback."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from wire import Json, Reply, chat_events, completion, response_events

WINDOW = 1_000_000


class Request:
    """It is parsed only on demand, since parsing a large one would be most of what is timed."""

    def __init__(self, raw: bytes) -> None:
        self.at, self.raw = time.monotonic(), raw
        self.offers_tools = bool(re.search(rb'"tools":\s*\[\s*\{', raw))
        self.streams = bool(re.search(rb'"stream":\s*true', raw))

    @cached_property
    def results(self) -> int:
        body = json.loads(self.raw)
        messages = body.get("messages") or body.get("input") or []
        return sum(
            it.get("role") == "tool" or it.get("type") == "function_call_output" for it in messages
        )


Script = Callable[[Request], Reply]


def in_turn(replies: Iterable[Reply]) -> Script:
    remaining = iter(replies)
    return lambda _: next(remaining, Reply("The script has ended."))


class Model(ThreadingHTTPServer):
    """Requests that offer tools go to `script`. Titles and summaries get a fixed text."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script: Script = lambda _: Reply("FINISHED")
        # Off, every prompt is 1,000 tokens, and so no agent compacts.
        self.counts_tokens = False
        # The time and the size of each scripted request.
        self.arrivals: list[tuple[float, int]] = []
        self.latest = b""
        self.call_ids = count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply_to(self, request: Request) -> Reply:
        if not request.offers_tools:
            return Reply("Short title")
        self.arrivals.append((request.at, len(request.raw)))
        self.latest = request.raw
        return self.script(request)


class Handler(BaseHTTPRequestHandler):
    server: Model
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        # Agents are killed with their connections open.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if not self.path.split("?")[0].endswith("/v1/models"):
            return self.answer(404, {"error": {"message": "not found"}})
        model = {"id": "mock", "object": "model", "context_length": WINDOW}
        self.answer(200, {"object": "list", "data": [model], "models": []})

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.path.endswith(("/chat/completions", "/responses")):
            return self.answer(404, {"error": {"message": "not found"}})
        request = Request(raw)
        reply = self.server.reply_to(request)
        tokens = len(raw) // 4 if self.server.counts_tokens else 1000
        calls = [
            {
                "id": f"call_{next(self.server.call_ids)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in reply.calls
        ]
        if not request.streams:
            return self.answer(200, completion(reply, calls, tokens))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        events = response_events if self.path.endswith("/responses") else chat_events
        for event in events(reply, calls, tokens):
            data = f"{event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def answer(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
