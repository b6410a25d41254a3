"""A scripted MaiAgent that shares no code with the bridge, and rewrites keys with the library that the vendor seems to use."""

import json
import re
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from djangorestframework_camel_case.util import camelize, underscoreize

KEY = "interop.key"
CHATBOT = "0b6f3c1e-0000-4000-8000-00000000000a"
CHATBOT_NAME = "Shop Assistant"
# The account's chatbots. Only CHATBOT answers.
NAMES = {"0b6f3c1e-0000-4000-8000-00000000000b": "退貨小幫手", CHATBOT: CHATBOT_NAME}
REFUSAL = "nothing is scripted"
KNOWLEDGE_BASE, MANUAL, PASSAGE = "3e9a5b44-0000-4000-8000-00000000000c", "水壺.pdf", "Descale it every month."
# In a reply: leave out the end marker; wait a moment; wait until the bridge hangs up. An Event waits until it is set.
CUT, PAUSE, STALL = object(), object(), object()


def call(name, /, **arguments):
    return {"type": "client_tool_call", "tool_call_id": "call_vendor", "name": name, "input": arguments}


def refusal(message):
    tools = message.get("client_tools", [])
    names = [tool["name"] for tool in tools]
    if not message["content"].strip():
        return "blank content"
    if len(tools) > 20 or len(set(names)) < len(names):
        return "too many tools, or a repeated name"
    for tool in tools:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]) or not isinstance(tool["description"], str):
            return f"bad name or description: {tool['name']}"
        if len(json.dumps(tool["input_schema"])) > 4000:
            return f"schema too long: {tool['name']}"
    return None


class Vendor(ThreadingHTTPServer):
    """Each entry of `script` is one reply: a list of texts, calls and extra fields, or a function that makes one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        # The reply once the script has run out, for clients that retry. Without it, messages are refused.
        self.otherwise = None
        self.conversations = {}
        self.uploads = []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def only_conversation(self):
        """Its messages as the vendor's model would see them, after the inbound rewrite."""
        assert len(self.conversations) == 1, [messages[0]["content"][-300:] for messages in self.conversations.values()]
        return next(iter(self.conversations.values()))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if self.headers["authorization"] != f"Api-Key {KEY}":
            return self.reply(404, "{}")
        if url.path == "/api/v1/chatbots/":
            query = dict(parse_qsl(url.query))
            return self.list_chatbots(int(query.get("page", 1)))
        if url.path == f"/api/v1/knowledge-bases/{KNOWLEDGE_BASE}/":
            return self.reply(200, json.dumps(camelize({"name": "Manuals", "files_count": 1})))
        if url.path == f"/api/v1/knowledge-bases/{KNOWLEDGE_BASE}/files/":
            return self.reply(200, json.dumps({"count": 1, "results": [{"filename": MANUAL, "status": "done"}]}))
        if url.path != f"/api/v1/chatbots/{CHATBOT}/":
            return self.reply(404, "{}")
        self.reply(200, json.dumps(camelize({"id": CHATBOT, "name": CHATBOT_NAME, "reply_mode": "agent"})))

    def list_chatbots(self, page):
        """A page has one chatbot whatever `pageSize` asks for, so that the bridge must turn the page."""
        chatbots = [{"id": chatbot, "name": name} for chatbot, name in NAMES.items()]
        if page > len(chatbots):
            return self.reply(404, "{}")
        route = f"{self.server.url}/api/v1/chatbots/"
        body = {
            "count": len(chatbots),
            "next": f"{route}?page={page + 1}" if page < len(chatbots) else None,
            "previous": f"{route}?page={page - 1}" if page > 1 else None,
            "results": [chatbots[page - 1]],
        }
        self.reply(200, json.dumps(body))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/api/v1/attachments-upload/":
            self.server.uploads.append(body)
            return self.reply(201, json.dumps({"id": str(uuid.uuid4()), "type": "other", "filename": "a", "file": "a"}))
        if self.path == f"/api/v1/knowledge-bases/{KNOWLEDGE_BASE}/search/":
            hit = {"text": PASSAGE, "filename": MANUAL, "chatbot_file": str(uuid.uuid4())}
            return self.reply(200, json.dumps(camelize([hit])))
        request = underscoreize(json.loads(body))
        if self.headers["authorization"] != f"Api-Key {KEY}" or self.path != f"/api/v1/chatbots/{CHATBOT}/completions/":
            return self.reply(404, "{}")
        if reason := refusal(request["message"]) or (not self.server.script and not self.server.otherwise and REFUSAL):
            return self.reply(400, json.dumps({"message": [reason]}))

        conversation = request["conversation"] or str(uuid.uuid4())
        self.server.conversations.setdefault(conversation, []).append(request["message"])
        pieces = self.server.script.pop(0) if self.server.script else self.server.otherwise
        pieces = pieces(request["message"]) if callable(pieces) else pieces

        def frame(pieces, done):
            dicts = [piece for piece in pieces if isinstance(piece, dict)]
            fields = {key: value for piece in dicts if "type" not in piece for key, value in piece.items()}
            fields["content_payload"] = {"items": [piece for piece in dicts if "type" in piece]}
            text = "".join(piece for piece in pieces if isinstance(piece, str))
            return json.dumps(camelize({"conversation_id": conversation, "content": text, "done": done, **fields}))

        if not request["is_streaming"]:
            return self.reply(200, frame(pieces, CUT not in pieces))
        self.reply(200, "", "text/event-stream")
        for piece in pieces:
            if piece is STALL:
                with suppress(ConnectionResetError):
                    self.rfile.read()
                return self.server.hung_up.set()
            if piece is PAUSE:
                time.sleep(0.5)
            if isinstance(piece, threading.Event):
                piece.wait()
            self.wfile.write(f"data: {frame([piece], False)}\n\n".encode())
        self.wfile.write(f"data: {frame([], CUT not in pieces)}\n\n".encode())

    def reply(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
