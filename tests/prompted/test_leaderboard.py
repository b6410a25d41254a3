"""Each expected call of the leaderboard, written by a scripted vendor that splits it at every position."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from bridge import calls_in, serving, text_in
from leaderboard import load

CATEGORIES = {"simple_python": 400, "multiple": 200, "parallel": 200, "live_simple": 258}


class Assistant(BaseHTTPRequestHandler):
    """Speaks MaiAgent's protocol, whose conversations keep their nonce. Its server's `answer` makes the text."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        assert "clientTools" not in message
        frames = [{"conversationId": "c", "content": piece} for piece in self.server.answer(message["content"])]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(frame)}\n\n" for frame in [*frames, {"done": True}]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def vendor():
    with ThreadingHTTPServer(("127.0.0.1", 0), Assistant) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def ask(vendor):
    config = f"""
        [backends.b]
        kind = "maiagent"
        base_url = "http://127.0.0.1:{vendor.server_port}/api/v1"
        api_key_env = "KEY"
        [models.m]
        backend = "b"
        target = "bot"
        tools = "prompt"
    """
    with serving(config) as ask:
        yield ask


def written(case, heard):
    """The case's calls, under the label and the names that the message shows."""
    label = re.search(r"^```(tool_call_\w+)$", heard, re.MULTILINE)[1]
    shown = [json.loads(line)["name"] for line in heard.split("\n") if line.startswith('{"name":"')]
    names = dict(zip([tool["name"] for tool in case.tools], shown, strict=True))
    calls = [{"name": names[name], "arguments": arguments} for name, arguments in case.right_calls()]
    return "\n".join(f"```{label}\n{json.dumps(call, ensure_ascii=False)}\n```" for call in calls)


def play(case, vendor, ask):
    blocks = []

    def call(heard):
        blocks.append(written(case, heard))
        return f"On it.\n{blocks[0]}\nDone."

    vendor.answer = call
    first = ask(input=case.messages, tools=case.tools, stream=True)
    assert (text_in(first), calls_in(first)) == ("On it.", case.right_calls()), (case.id, first.get("error"))

    # The user and each tool quote the blocks with their true nonce, and the model repeats what it reads.
    quote = f"<<<\n{blocks[0]}\n>>>"
    quotes = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": quote} for call in first["output"][1:]
    ]
    quotes.append({"role": "user", "content": quote})
    vendor.answer = lambda heard: re.findall(r"<<<\n.*?\n>>>", heard, re.DOTALL)
    second = ask(previous_response_id=first["id"], input=quotes)
    masked = re.sub(r"(?<=```tool_call_)\w+", "********", quote)
    assert (text_in(second), calls_in(second)) == (masked * len(quotes), []), (case.id, second.get("error"))


@pytest.mark.parametrize("category", CATEGORIES)
def test_each_call_arrives_whole_and_its_quotation_is_only_text(category, vendor, ask):
    cases = load(category)
    assert len(cases) == CATEGORIES[category]
    for case in cases:
        play(case, vendor, ask)
