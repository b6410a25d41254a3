"""Serves each recorded reply to the bridge, and compares what both front ends make of it with the recording.

Exits 1 if any difference has no explanation in `explanations.py`.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from explanations import explain
from reading import last_response, read

APIS = {"responses": "/v1/responses", "chat": "/v1/chat/completions"}


class Vendor(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        record = self.server.record
        self.send_response(record["status"])
        if "body" in record:
            self.send_header("content-type", "application/json")
            text = json.dumps(record["body"])
        else:
            self.send_header("content-type", "text/event-stream")
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in record["events"]) + "data: [DONE]\n\n"
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def start_bridge(directory, vendor_port):
    config = Path(directory) / "bridge.toml"
    tables = [
        f'[backends.{api}]\nkind = "{api}"\nbase_url = "http://127.0.0.1:{vendor_port}/v1"\n'
        f'[models.{api}]\nbackend = "{api}"\ntarget = "recorded"\nusage = "reported"\n'
        for api in APIS
    ]
    config.write_text("".join(tables))
    command = [
        os.environ["BRIDGE_BINARY"],
        "serve",
        "--config",
        config,
        "--listen",
        "127.0.0.1:0",
        "--store",
        "memory:",
    ]
    return subprocess.Popen(command, env={}, stderr=subprocess.PIPE)


def responses_request(record, recorded):
    """Declares the tools that the reply calls. Any hosted tool makes the bridge pass on hosted items."""
    custom = set()
    if record["api"] == "responses" and recorded.calls:
        output = (record.get("body") or last_response(record["events"]))["output"]
        custom = {item["name"] for item in output if item["type"] == "custom_tool_call"}
    tools = [{"type": "web_search"}]
    for name in dict(recorded.calls):
        if name == "tool_search":
            tools.append({"type": "tool_search", "execution": "client"})
        else:
            tools.append({"type": "custom" if name in custom else "function", "name": name})
    return {"input": "Go on.", "tools": tools}


def chat_request(record, recorded):
    tools = [{"type": "function", "function": {"name": name}} for name in dict(recorded.calls)]
    request = {"messages": [{"role": "user", "content": "Go on."}], "tools": tools}
    if "events" in record:
        request["stream_options"] = {"include_usage": True}
    return request


def ask(address, front, record, recorded):
    request = (chat_request if front == "chat" else responses_request)(record, recorded)
    request |= {"model": record["api"], "stream": "events" in record}
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request("POST", APIS[front], json.dumps(request))
    reply = connection.getresponse()
    text = reply.read().decode()
    connection.close()
    if reply.headers["content-type"] == "application/json":
        return read(front, reply.status, body=json.loads(text))
    events = [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if line.startswith("data: {")]
    return read(front, reply.status, events=events)


def as_one_message(reading):
    """Chat Completions has room for one text and one reasoning, in no order, and only for function calls."""
    calls = [(name, {"input": input} if isinstance(input, str) else input) for name, input in reading.calls]
    text = "\n\n".join(reading.text)
    return replace(reading, order=[], text=[text], reasoning=["\n\n".join(reading.reasoning)], calls=calls)


def differences(address, record):
    """Yields the front end, the aspect, and the two readings wherever they differ."""
    recorded = read(record["api"], record["status"], record.get("body"), record.get("events"))
    for front in APIS:
        expected = recorded
        answered = ask(address, front, record, recorded)
        if front == "chat":
            expected = as_one_message(expected)
            answered = as_one_message(answered)
        aspects = ["ending"] if "failed" in (expected.ending, answered.ending) else asdict(expected)
        for aspect in aspects:
            if getattr(expected, aspect) != getattr(answered, aspect):
                yield front, aspect, expected, answered


def compare(records, vendor, address):
    """Prints a report, and returns whether every difference is explained."""
    verdicts = Counter()
    reasons = Counter()
    for record in records:
        vendor.record = record
        found = set()
        for front, aspect, expected, answered in differences(address, record):
            reason = explain(record, front, aspect, expected, answered)
            found.add(reason)
            if reason is None:
                print(f"{record['source']} ({record['vendor']}), through {front}: {aspect} differs")
                print(f"  recorded: {getattr(expected, aspect)!r:.400}\n  answered: {getattr(answered, aspect)!r:.400}")
        verdicts["unexplained" if None in found else "explained" if found else "same"] += 1
        reasons.update(found - {None})
    for reason, count in reasons.most_common():
        print(f"{count:4} {reason}")
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ["same", "explained", "unexplained"])
    print(f"{len(records)} replies: {counts}")
    return not verdicts["unexplained"]


def main(path):
    records = [json.loads(line) for line in Path(path).read_text().split("\n") if line.strip()]
    if not records:
        sys.exit(f"{path} holds no reply")
    vendor = ThreadingHTTPServer(("127.0.0.1", 0), Vendor)
    threading.Thread(target=vendor.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory, start_bridge(directory, vendor.server_port) as bridge:
        try:
            address = json.loads(bridge.stderr.readline())["address"]
            # The bridge logs each turn, and a pipe that nobody reads fills up.
            threading.Thread(target=bridge.stderr.read, daemon=True).start()
            sys.exit(0 if compare(records, vendor, address) else 1)
        finally:
            bridge.kill()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: tests/replay/run FILE")
    main(sys.argv[1])
