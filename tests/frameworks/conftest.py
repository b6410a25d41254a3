import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from program import serving
from vendor import CHATBOT, KEY, Vendor

FRAMEWORKS = Path(os.environ["FRAMEWORKS"])
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    # Otherwise LiteLLM downloads a price list, and reads any .env file above its own folder.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}

pytest.register_assert_rewrite("hearing")


@pytest.fixture
def vendor():
    with Vendor() as vendor:
        yield vendor
        vendor.shutdown()
    assert vendor.script == [], "the program did not ask for every scripted reply"


@pytest.fixture
def bridge(vendor):
    """The base URL of a bridge on its defaults."""
    account = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url, "MAIAGENT_CHATBOT_ID": CHATBOT}
    with serving("serve", "--store", "memory:", **account) as address:
        yield f"http://{address}/v1"


@pytest.fixture(params=[{}, {"x-bridge-chat": "chat-17"}], ids=["anonymous", "chat_id"])
def headers(request):
    return request.param


@pytest.fixture
def project(tmp_path):
    """The directory in which a program runs."""
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def run(bridge, headers, project, tmp_path):
    """Runs a framework's Python, and returns what it printed. Its proxy is a closed port, so it cannot call home."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "OPENAI_BASE_URL": bridge,
            "OPENAI_API_KEY": "unused",
            "HEADERS": json.dumps(headers),
            "NO_PROXY": "127.0.0.1",
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy),
            **QUIET,
        }

        def run(framework, *arguments, typed=""):
            command = [FRAMEWORKS / framework / "bin/python", *arguments]
            pipes = {"input": typed, "capture_output": True, "text": True}
            done = subprocess.run(command, check=False, cwd=project, env=environment, timeout=300, **pipes)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        yield run
