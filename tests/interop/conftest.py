import json
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from openai import OpenAI
from vendor import CHATBOT, KEY, Vendor

TOOLS = Path(os.environ["INTEROP_TOOLS"])


@pytest.fixture
def vendor():
    with Vendor() as vendor:
        yield vendor
        vendor.shutdown()
    assert vendor.script == [], "the client did not ask for every scripted reply"


@pytest.fixture
def bridge(vendor, tmp_path):
    """The base URL of a bridge. Any model name is served, and `agent` owns the tool get_order."""
    config = tmp_path / "bridge.toml"
    example = (Path(__file__).parents[2] / "config/client-tools.toml").read_text()
    config.write_text(f"""
        default_model = "plain"
        [backends.mai]
        kind = "maiagent"
        base_url = "http://127.0.0.1:{vendor.server_port}"
        api_key_env = "KEY"
        [models]
        plain = {{ backend = "mai", target = "{CHATBOT}" }}
        [models.agent]
        backend = "mai"
        target = "{CHATBOT}"
        {example[example.index("[[") :].replace("models.support", "models.agent")}
    """)
    command = [os.environ["BRIDGE_BINARY"], "serve", "--config", config, "--listen", "127.0.0.1:0"]
    environment = {"KEY": KEY, "BRIDGE_STORE": f"sqlite:{tmp_path}/bridge.db"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        address = json.loads(process.stderr.readline())["address"]
        logger = threading.Thread(target=lambda: print(process.stderr.read()))
        logger.start()
        yield f"http://{address}/v1"
        process.kill()
        logger.join()


@pytest.fixture
def client(bridge):
    with OpenAI(base_url=bridge, api_key="unused") as client:
        yield client


@pytest.fixture
def offline(tmp_path):
    """An environment whose proxy is a closed loopback port, so that a client cannot call home."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy)
        path = f"{TOOLS}/node_modules/.bin:{os.environ['PATH']}"
        yield {"PATH": path, "HOME": str(tmp_path), "NO_PROXY": "127.0.0.1", **proxies}


@pytest.fixture
def run(bridge, offline, tmp_path):
    """Runs a client program against the bridge, and returns what it printed."""

    def run(*command, succeeds=True, **variables):
        if command[0] == "node":
            # Node finds packages beside the script.
            (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
            command = ("node", shutil.copy(command[1], tmp_path), *command[2:])
        environment = {**offline, "BRIDGE_URL": bridge, **variables}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(command, env=environment, cwd=tmp_path, check=False, **options)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout if succeeds else done.stderr

    return run
