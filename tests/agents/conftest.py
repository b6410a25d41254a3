import os
import socket
from contextlib import ExitStack

import pytest
from openai import OpenAI

pytest.register_assert_rewrite("scripted_model")

from agent_server import AgentServer
from program import serving
from scripted_model import ScriptedModel

MAKERS = os.environ["AGENT_MAKERS"].split()


def pytest_generate_tests(metafunc):
    """Runs a test on each server that its `on` mark lists, if that maker was asked for."""
    if mark := metafunc.definition.get_closest_marker("on"):
        specs = [spec for spec in mark.args[0] if spec.maker in MAKERS]
        metafunc.parametrize("spec", specs, ids=str)


def pytest_configure(config):
    config.addinivalue_line("markers", "on(specs): the servers on which a test runs")


@pytest.fixture(scope="session")
def scripted_model():
    with ScriptedModel() as model:
        yield model
        model.shutdown()


@pytest.fixture
def model(scripted_model):
    yield scripted_model
    unused = scripted_model.script
    scripted_model.reset()
    assert unused == [], "the agent did not ask for every scripted reply"


@pytest.fixture(scope="session")
def variables(scripted_model):
    """The environment of an agent. Its proxy is a closed port, so it cannot call home."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield {
            "PATH": os.environ["PATH"],
            "OPENAI_BASE_URL": scripted_model.url,
            "OPENAI_API_KEY": "unused",
            "NO_PROXY": "127.0.0.1,localhost",
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy),
        }


@pytest.fixture(scope="session")
def start_once(variables, tmp_path_factory):
    """Starts each program when a test first needs it."""
    servers = {}
    with ExitStack() as stack:

        def start(spec):
            if spec.program not in servers:
                directory = tmp_path_factory.mktemp(spec.maker)
                servers[spec.program] = AgentServer(spec.maker, spec.program, variables, directory)
                stack.callback(servers[spec.program].stop)
            return servers[spec.program]

        yield start


@pytest.fixture
def server(spec, start_once):
    server = start_once(spec)
    server.take_tools_run()
    return server


@pytest.fixture
def client(spec, server, model, tmp_path):
    """An OpenAI client of a bridge whose model `agent` is the server. So is `prompted`, with tools by prompt."""
    (tmp_path / "bridge.toml").write_text(f"""
        [backends.agent]
        kind = "{spec.kind}"
        base_url = "{server.url(spec)}"
        timeouts.overall = "60s"
        [models.agent]
        backend = "agent"
        [models.prompted]
        backend = "agent"
        tools = "prompt"
    """)
    with (
        serving("serve", "--store", "memory:", "--config", tmp_path / "bridge.toml") as address,
        OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0) as client,
    ):
        yield client
