import os
import shutil
import subprocess
from pathlib import Path

import pytest
import warm
from openai import OpenAI
from program import serving
from stand_ins import QUIET
from vendor import CHATBOT, KEY

from schema import check_exchange

pytest_plugins = ["stand_ins"]

TOOLS = Path(os.environ["INTEROP_TOOLS"])
# The libraries are imported under this process's environment, and some read it then.
os.environ.update(QUIET)


@pytest.fixture
def tap(tap):
    """Everything that a test's clients receive passes through here, and must fit the schema."""
    yield tap
    exchanges = tap.exchanges()
    assert exchanges, "no request passed the tap"
    for exchange in exchanges:
        check_exchange(exchange)


@pytest.fixture
def bridge(vendor, tap, tmp_path):
    """The base URL of a bridge. Any model name is served, and `agent` owns the tool get_order."""
    config = tmp_path / "bridge.toml"
    example = (Path(__file__).parents[2] / "config/client-tools.toml").read_text()
    config.write_text(f"""
        default_model = "plain"
        [backends.mai]
        kind = "maiagent"
        base_url = "{vendor.url}"
        api_key_env = "KEY"
        [models]
        plain = {{ backend = "mai", target = "{CHATBOT}" }}
        [models.agent]
        backend = "mai"
        target = "{CHATBOT}"
        {example[example.index("[[") :].replace("models.support", "models.agent")}
    """)
    with serving("serve", "--config", config, KEY=KEY, BRIDGE_STORE=f"sqlite:{tmp_path}/bridge.db") as address:
        yield tap.lead_to(address)


@pytest.fixture
def client(bridge):
    with OpenAI(base_url=bridge, api_key="unused") as client:
        yield client


@pytest.fixture
def offline(offline):
    return offline | {"PATH": f"{TOOLS}/node_modules/.bin:{offline['PATH']}"}


@pytest.fixture
def run(bridge, offline, tmp_path):
    """Runs a command, or the script at a path, against the bridge, and returns what it printed."""
    # Node finds packages beside the script.
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")

    def run(program, *arguments, succeeds=True, **variables):
        addresses = {"BRIDGE_URL": bridge, "OPENAI_BASE_URL": bridge, "OPENAI_API_KEY": "unused"}
        addresses |= {"ANTHROPIC_BASE_URL": bridge.removesuffix("/v1"), "ANTHROPIC_API_KEY": "unused"}
        environment = {name: value for name, value in (offline | addresses | variables).items() if value is not None}
        options = {"env": environment, "cwd": tmp_path, "timeout": 60}
        command = [program, *arguments]
        if Path(program).suffix == ".mjs":
            command = ["node", shutil.copy(program, tmp_path / "main.mjs"), *arguments]
        if Path(program).suffix == ".py":
            done = warm.run(command, **options)
        else:
            pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
            done = subprocess.run(command, check=False, **pipes, **options)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout if succeeds else done.stderr

    return run


@pytest.fixture
def drive(run, tmp_path):
    """Runs one of the programs in `clients/`."""
    programs = Path(__file__).with_name("clients")
    shutil.copy(programs / "shop.mjs", tmp_path)
    return lambda name, *arguments, **options: run(programs / name, *arguments, **options)
