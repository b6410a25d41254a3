"""A Chat Completions server that plays a script, and keeps what it was shown."""

import itertools
import json
import re
import select
import threading
from dataclasses import asdict, dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 11, "completion_tokens": 4, "total_tokens": 15}
CALL_NUMBERS = itertools.count(1)
# In place of a reply: the status 400, which no SDK retries.
REFUSE = object()
# In a reply: silence until the caller leaves or the test ends.
STALL = object()


@dataclass
class Call:
    name: str
    arguments: dict


@dataclass
class WrittenCall:
    """A call as text, for tools by prompt."""

    name: str
    arguments: dict

    def text(self, shown):
        label = re.findall(r"tool_call_[a-z0-9]+", shown)[-1]
        return f"\n```{label}\n{json.dumps(asdict(self))}\n```"


@dataclass
class Thought:
    text: str


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.test_ended = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.test_ended.set()
        self.test_ended = threading.Event()
        self.stalled = threading.Event()
        self.abandoned = threading.Event()
        self.script = []
        self.requests = []

    def will(self, *beats):
        """Queues one reply, made of texts, thoughts and calls."""
        self.script.append(beats)

    def shown(self):
        """The messages of the latest request, as JSON."""
        return json.dumps(self.requests[-1]["messages"], ensure_ascii=False)

    def assert_shown_once(self, *facts):
        assert {fact: self.shown().count(fact) for fact in facts} == dict.fromkeys(facts, 1), self.shown()

    def assert_not_shown(self, *facts):
        assert [fact for fact in facts if fact in self.shown()] == [], self.shown()

    def tools(self):
        return {tool["function"]["name"] for tool in self.requests[-1].get("tools", [])}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        beats = self.server.script.pop(0) if self.server.script else [REFUSE]
        beats = [beat.text(self.server.shown()) if isinstance(beat, WrittenCall) else beat for beat in beats]
        if REFUSE in beats:
            self.start(400, "application/json")
            self.write({"error": {"message": "The model is out of order.", "type": "invalid_request_error"}})
        elif request.get("stream"):
            self.stream(beats)
        elif STALL in beats:
            self.stall()
        else:
            self.reply_whole(beats)

    def stream(self, beats):
        self.start(200, "text/event-stream")
        head = {"id": f"chatcmpl-{next(CALL_NUMBERS)}", "object": "chat.completion.chunk", "created": 1, "model": "m"}

        def send(delta, finish_reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            self.write(head | {"choices": [choice]}, "data: {}\n\n")

        send({"role": "assistant"})
        calls = 0
        for beat in beats:
            match beat:
                case str():
                    send({"content": beat})
                case Thought(text):
                    send({"reasoning_content": text})
                case Call():
                    send({"tool_calls": [{"index": calls, **tool_call(beat)}]})
                    calls += 1
                case _:
                    return self.stall()
        send({}, "tool_calls" if calls else "stop")
        self.write(head | {"choices": [], "usage": USAGE}, "data: {}\n\ndata: [DONE]\n\n")

    def reply_whole(self, beats):
        calls = [tool_call(beat) for beat in beats if isinstance(beat, Call)]
        text = "".join(beat for beat in beats if isinstance(beat, str))
        message = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        head = {"id": f"chatcmpl-{next(CALL_NUMBERS)}", "object": "chat.completion", "created": 1, "model": "m"}
        self.start(200, "application/json")
        self.write(head | {"choices": [choice], "usage": USAGE})

    def stall(self):
        test_ended = self.server.test_ended
        abandoned = self.server.abandoned
        self.server.stalled.set()
        while not test_ended.is_set():
            # The caller has nothing more to send, so its socket is readable only once it is closed.
            if select.select([self.connection], [], [], 0.02)[0]:
                return abandoned.set()

    def start(self, status, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()

    def write(self, value, form="{}"):
        self.wfile.write(form.format(json.dumps(value)).encode())

    def log_message(self, *_):
        pass


def tool_call(call):
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    return {"id": f"call_m{next(CALL_NUMBERS)}", "type": "function", "function": function}
