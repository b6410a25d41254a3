"""Starts the real agent servers, each from its maker's own environment."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from program import free_port

ENVIRONMENTS = Path(os.environ["AGENT_ENVIRONMENTS"])
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


@dataclass(frozen=True)
class Spec:
    """One URL of one of the programs in `servers`."""

    maker: str
    kind: str
    program: str
    path: str = "/"

    def __str__(self):
        return "-".join(filter(None, [self.maker, self.kind, self.path.strip("/")]))


AG_UI = [
    Spec("pydantic-ai", "ag-ui", "pydantic_ai_ag_ui.py"),
    Spec("langgraph", "ag-ui", "langgraph_ag_ui.py"),
    Spec("adk", "ag-ui", "adk_ag_ui.py"),
    Spec("agent-framework", "ag-ui", "agent_framework_server.py"),
    Spec("strands", "ag-ui", "strands_ag_ui.py"),
    Spec("agno", "ag-ui", "agno_ag_ui.py", "/agui"),
]
# These two report an interrupt in the standard way only if they are told to.
STANDARD_INTERRUPTS = [
    Spec("langgraph", "ag-ui", "langgraph_ag_ui.py", "/standard"),
    Spec("adk", "ag-ui", "adk_ag_ui.py", "/standard"),
]
A2A = [
    Spec("a2a-sdk", "a2a", "sdk_a2a.py"),
    Spec("a2a-sdk", "a2a", "sdk_a2a.py", "/old"),
    Spec("a2a-sdk", "a2a", "sdk_a2a.py", "/plain"),
    Spec("adk", "a2a", "adk_a2a.py"),
    Spec("langgraph", "a2a", "langgraph_a2a.py"),
    Spec("strands", "a2a", "strands_a2a.py"),
]


class AgentServer:
    def __init__(self, maker, program, variables, directory, port=None):
        self.command = [ENVIRONMENTS / maker / "bin/python", Path(__file__).parent / "servers" / program]
        self.directory = directory
        self.port = port or free_port()
        self.variables = variables | QUIET | {"AGENT_PORT": str(self.port), "HOME": str(directory)}
        self.start()

    def start(self):
        log = self.directory / "server.log"
        with log.open("a") as output:
            pipes = {"stdout": output, "stderr": subprocess.STDOUT}
            self.process = subprocess.Popen(self.command, cwd=self.directory, env=self.variables, **pipes)
        while not self.is_listening():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.05)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Starts anew, without its conversations. LangGraph's server saves those in its directory."""
        self.stop()
        shutil.rmtree(self.directory / ".langgraph_api", ignore_errors=True)
        self.start()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def url(self, spec):
        origin = f"http://127.0.0.1:{self.port}"
        if spec.program != "langgraph_a2a.py":
            return origin + spec.path
        search = urllib.request.Request(f"{origin}/assistants/search", b"{}", {"content-type": "application/json"})
        with urllib.request.urlopen(search) as reply:
            return f"{origin}/a2a/{json.load(reply)[0]['assistant_id']}"

    def take_tools_run(self):
        """Lists the calls of the agent's own tools since this was last asked."""
        log = self.directory / "ran.log"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines
