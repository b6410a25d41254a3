"""Compacts Codex's only thread through its app server, as `/compact` does. `codex exec` has no such command."""

import json
import subprocess
from pathlib import Path

[rollout] = Path.home().glob(".codex/sessions/**/*.jsonl")
thread = {"threadId": json.loads(rollout.read_text().splitlines()[0])["payload"]["id"]}
server = subprocess.Popen(["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
messages = map(json.loads, server.stdout)


def request(method, **params):
    print(json.dumps({"id": method, "method": method, "params": params}), file=server.stdin, flush=True)
    reply = next(message for message in messages if message.get("id") == method)
    assert "result" in reply, reply


with server:
    request("initialize", clientInfo={"name": "interop", "version": "1"})
    request("thread/resume", **thread)
    request("thread/compact/start", **thread)
    turn = next(message for message in messages if message.get("method") == "turn/completed")["params"]["turn"]
    assert turn["status"] == "completed", turn
    server.stdin.close()
    server.stdout.read()
