import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from program import serving
from vendor import CHATBOT, KEY

pytest_plugins = ["stand_ins"]
pytest.register_assert_rewrite("hearing")

FRAMEWORKS = Path(os.environ["FRAMEWORKS"])
SHARED_CLIENTS = Path(__file__).parents[1] / "interop/clients"
# Telemetry, checks for updates, and downloads of model lists.
SWITCHED_OFF = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLINE_NO_AUTO_UPDATE": "1",
    # Otherwise Cline may start a server that outlives it.
    "CLINE_SESSION_BACKEND_MODE": "local",
    "CLINE_TELEMETRY_DISABLED": "1",
    "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
    "CONTINUE_METRICS_ENABLED": "0",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "GPTME_TIKTOKEN_TIMEOUT": "0",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "MEM0_TELEMETRY": "false",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "PI_OFFLINE": "1",
    "PI_TELEMETRY": "0",
    "QWEN_CODE_SKIP_UPDATE_CHECK_ONCE": "true",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
}


def pytest_collection_modifyitems(config, items):
    """Every test has the parameter `program`, and runs only if that program was asked for."""
    wanted = os.environ["PROGRAMS"].split()
    config.hook.pytest_deselected(items=[item for item in items if item.callspec.params["program"] not in wanted])
    items[:] = [item for item in items if item.callspec.params["program"] in wanted]


@pytest.fixture
def bridge_arguments():
    return []


@pytest.fixture
def bridge(bridge_arguments, vendor, tap):
    """The base URL of a bridge, which is on its defaults unless a test gives it arguments."""
    account = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url, "MAIAGENT_CHATBOT_ID": CHATBOT}
    with serving("serve", "--store", "memory:", *bridge_arguments, **account) as address:
        yield tap.lead_to(address)


@pytest.fixture
def headers():
    """What a program that can do so adds to each request."""
    return {}


@pytest.fixture
def project(tmp_path):
    """The directory in which a program runs."""
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def run(program, bridge, headers, offline, project):
    """Runs one of the program's commands, or the script at a path, and returns what it printed."""
    installed = FRAMEWORKS / program
    environment = {
        **offline,
        **SWITCHED_OFF,
        "PATH": f"{installed}/bin:{installed}/node_modules/.bin:{offline['PATH']}",
        "PYTHONPATH": str(SHARED_CLIENTS),
        "TMPDIR": offline["HOME"],
        "OPENAI_BASE_URL": bridge,
        "OPENAI_API_KEY": "unused",
        "ANTHROPIC_BASE_URL": bridge.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": "unused",
        "HEADERS": json.dumps(headers),
    }

    def run(name, *arguments, typed="", **variables):
        command = [name, *arguments]
        if Path(name).suffix == ".py":
            command = ["python", *command]
        if Path(name).suffix == ".mjs":
            # Node finds packages beside the script.
            (project / "node_modules").symlink_to(installed / "node_modules")
            shutil.copy(SHARED_CLIENTS / "shop.mjs", project)
            command = ["node", shutil.copy(name, project), *arguments]
        pipes = {"input": typed, "capture_output": True, "text": True}
        done = subprocess.run(command, check=False, cwd=project, env=environment | variables, timeout=300, **pipes)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
