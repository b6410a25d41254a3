"""The recipes with which the two pages begin, with only their ports changed."""

import shlex
import subprocess

import pytest
from agent_server import A2A, ENVIRONMENTS, AgentServer, Spec
from manual import ROOT, blocks, shown_commands
from openai import OpenAI
from program import BINARY, free_port, serving


@pytest.mark.on([Spec("pydantic-ai", "ag-ui", "agent.py")])
def test_the_example_prints_what_its_page_shows(spec, variables, tmp_path):
    install, start_agent, start_bridge, ask = map(shlex.split, shown_commands("docs/vendors/ag-ui.md"))
    assert install[-1] in (ROOT / "tests/agents/requirements/pydantic-ai.txt").read_text()
    assert blocks("docs/vendors/ag-ui.md", "toml") == [(ROOT / start_bridge[-1]).read_text()]

    def copy(name, shown, actual):
        path = tmp_path / (ROOT / name).name
        path.write_text((ROOT / name).read_text().replace(shown, str(actual)))
        return path

    port = free_port()
    agent = AgentServer(spec.maker, copy(start_agent[-1], "8000", port), variables, tmp_path, port)
    try:
        with serving(*start_bridge[1:-1], copy(start_bridge[-1], "8000", port), HOME=str(tmp_path)) as address:
            command = [ENVIRONMENTS / spec.maker / "bin/python", copy(ask[-1], "127.0.0.1:8080", address)]
            printed = subprocess.check_output(command, env=variables, text=True, timeout=120)
    finally:
        agent.stop()
    assert printed == blocks("docs/vendors/ag-ui.md", "text")[0]


@pytest.mark.on(A2A)
def test_the_a2a_recipe_checks_and_serves_the_agent(spec, server, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [configuration] = blocks("docs/vendors/a2a.md", "toml")
    (tmp_path / "a2a.toml").write_text(configuration.replace("http://127.0.0.1:9000", server.url(spec)))
    check, serve = map(shlex.split, shown_commands("docs/vendors/a2a.md"))
    printed = subprocess.check_output([BINARY, *check[1:]], env={"HOME": str(tmp_path)}, text=True, timeout=120)
    version = "0.3" if spec.maker == "strands" or spec.path == "/old" else "1.0"
    assert f"support: the agent speaks A2A {version}" in printed

    model.will("Welcome.")
    with serving(*serve[1:], HOME=str(tmp_path)) as address:
        client = OpenAI(base_url=f"http://{address}/v1", api_key="unused")
        assert client.responses.create(model="support", input="Hello.").output_text.strip() == "Welcome."
