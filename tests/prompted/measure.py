"""Usage: measure.py CASES. Prints how often a small real model makes the right calls, on that many cases of each category."""

import os
import random
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from pathlib import Path

from bridge import Response, calls_in, serving, text_in
from leaderboard import Case, load

TOOLS = Path(os.environ["LLAMA_TOOLS"])
CATEGORIES = ["simple_python", "multiple", "parallel", "irrelevance"]
CONFIG = """
    [backends.b]
    kind = "chat"
    base_url = "http://127.0.0.1:{port}/v1"
    timeouts = {{ first_byte = "1h", overall = "1h" }}
    [models.m]
    backend = "b"
    target = "smol"
    tools = "prompt"
    chat = {{ temperature = 0 }}
"""


def main(count: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(TOOLS / "server/bin/llama-server"), "--model", str(TOOLS / "1.7B.gguf"), "--ctx-size", "2048"]
    command += ["--offline", "--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--log-disable"]
    command += ["--chat-template-file", str(Path(__file__).parents[1] / "llama/template.jinja")]
    samples = [random.Random(1024).sample(load(category), count) for category in CATEGORIES]
    outcomes: dict[str, Counter[str]] = {category: Counter() for category in CATEGORIES}
    with subprocess.Popen(command) as server, serving(CONFIG.format(port=port)) as ask:
        try:
            while not is_ready(port):
                assert server.poll() is None
                time.sleep(0.2)
            for cases in zip(*samples, strict=True):
                for category, case in zip(CATEGORIES, cases, strict=True):
                    response = ask(input=case.messages, tools=case.tools, max_output_tokens=160)
                    outcomes[category][outcome(case, response)] += 1
                    print(case.id, outcome(case, response), calls_in(response), repr(text_in(response)), flush=True)
        finally:
            server.kill()
    for category, counts in outcomes.items():
        print(f"{category}: {counts['right']} of {count} right, {dict(counts)}")


def outcome(case: Case, response: Response) -> str:
    if response.get("error"):
        return str(response["error"]["code"])
    if case.accepts(calls_in(response)):
        return "right"
    return "wrong call" if calls_in(response) else "no call"


def is_ready(port: int) -> bool:
    try:
        return bool(urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200)
    except OSError:
        return False


if __name__ == "__main__":
    main(int(sys.argv[1]))
