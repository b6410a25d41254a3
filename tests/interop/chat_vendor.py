"""A Chat Completions server with one answer. Before that, it makes each of its `calls` in a reply of its own."""

import json
import threading
from http.server import HTTPServer

import vendor

ANSWER = "The other vendor answers."


class ChatVendor(HTTPServer):
    def __init__(self, answer=ANSWER):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests = []
        self.calls = []
        self.reasoning = None
        self.embed = lambda text: [len(text), 0.5]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class Handler(vendor.Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        streams = request.get("stream")
        if self.path == "/v1/embeddings":
            texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
            data = [{"index": nth, "embedding": self.server.embed(text)} for nth, text in enumerate(texts)]
            return self.reply(200, json.dumps({"data": data}))
        if self.path != "/v1/chat/completions":
            return self.reply(404, "{}")
        message, reason = {"content": self.server.answer}, "stop"
        if self.server.calls:
            call = {"index": 0, "id": "call_other", "type": "function", "function": self.server.calls.pop(0)}
            message, reason = {"tool_calls": [call]}, "tool_calls"
        if self.server.reasoning:
            message["reasoning_content"] = self.server.reasoning
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": reason}
        body = json.dumps({"choices": [choice]})
        if streams:
            return self.reply(200, f"data: {body}\n\ndata: [DONE]\n\n", "text/event-stream")
        self.reply(200, body)
