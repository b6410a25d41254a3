"""Starts the real binary, and reads its answers."""

import json
import os
import subprocess
import tempfile
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Response = dict[str, Any]


@contextmanager
def serving(config: str) -> Iterator[Callable[..., Response]]:
    """Gives a function that posts its arguments to /v1/responses, for the model `m`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bridge.toml"
        path.write_text(config)
        command = [os.environ["BRIDGE_BINARY"], "serve", "--config", str(path)]
        command += ["--listen", "127.0.0.1:0", "--store", "memory:"]
        with subprocess.Popen(command, env={"KEY": "unused"}, stderr=subprocess.PIPE) as bridge:
            assert bridge.stderr
            address = json.loads(bridge.stderr.readline())["address"]
            # A full pipe would lose the log, or stall the bridge.
            threading.Thread(target=bridge.stderr.read, daemon=True).start()
            try:
                yield lambda **body: post(f"http://{address}/v1/responses", {"model": "m", **body})
            finally:
                bridge.kill()


def post(url: str, body: dict[str, Any]) -> Response:
    """Returns the response, that of a stream's last event, or the error."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    try:
        text = urllib.request.urlopen(request).read().decode()
    except urllib.error.HTTPError as refusal:
        return {"output": [], **json.load(refusal)}
    if not body.get("stream"):
        return dict(json.loads(text))
    events = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: {")]
    return dict(json.loads(events[-1])["response"])


def calls_in(response: Response) -> list[tuple[str, dict[str, Any]]]:
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def text_in(response: Response) -> str:
    return "".join(item["content"][0]["text"] for item in response["output"] if item["type"] == "message")
