"""Starts the real Open WebUI."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from program import free_port


def using(api, settings):
    """`settings`, with its connection to the bridge set to speak `api`."""
    if api == "chat/completions":
        return settings
    connections = json.loads(settings.get("OPENAI_API_CONFIGS", '{"0": {}}'))
    connections["0"]["api_type"] = "responses"
    return settings | {"OPENAI_API_CONFIGS": json.dumps(connections)}


@contextmanager
def serving_open_webui(directory, closed_url, settings):
    """Gives its URL. Its data and its log go in `directory`."""
    # None of these changes what it sends to the bridge.
    isolation = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "DATA_DIR": str(directory),
        "WEBUI_AUTH": "false",
        "OFFLINE_MODE": "true",
        "ANONYMIZED_TELEMETRY": "false",
        "HTTP_PROXY": closed_url,
        "HTTPS_PROXY": closed_url,
        "NO_PROXY": "127.0.0.1",
        # Without a URL it probes Ollama's usual ports, even when Ollama is off.
        "ENABLE_OLLAMA_API": "false",
        "OLLAMA_BASE_URL": closed_url,
        # Its own embedding model is not installed.
        "RAG_EMBEDDING_ENGINE": "openai",
    }
    port = free_port()
    command = [Path(sys.executable).with_name("open-webui"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    log = directory / "open-webui.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=directory, env=isolation | settings, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until_listening(process, port, log)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def wait_until_listening(process, port, log):
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise AssertionError(f"Open WebUI did not start:\n{log.read_text()}")
