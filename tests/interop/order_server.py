"""Runs an MCP server for orders on a free port."""

import socket
import subprocess
import sys
import time

import pytest
from manual import ROOT
from program import free_port

EXAMPLE = ROOT / "examples/orders"
PYTHON_SERVER = [sys.executable, EXAMPLE / "server.py"]


class OrderServer:
    def __init__(self, command, environment):
        self.port = free_port()
        self.command = [*command, "--port", str(self.port)]
        self.environment = environment

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.environment)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        pytest.fail("the server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()
