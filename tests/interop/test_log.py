"""The log's two forms, on a terminal and in a pipe."""

import http.client
import json
import os
import pty
import subprocess

import pytest
from program import BINARY, free_port

FAILING_TURN = {"model": "0b6f3c1e-0000-4000-8000-000000000001", "input": "x", "previous_response_id": "resp_1"}


def first_line(is_terminal, directory, **variables):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    vendor = {"MAIAGENT_API_KEY": "key", "MAIAGENT_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--store", "memory:"]
    with open(reader) as log, subprocess.Popen(command, env=vendor | variables, cwd=directory, stderr=writer) as bridge:
        os.close(writer)
        try:
            return log.readline()
        finally:
            bridge.kill()


@pytest.mark.parametrize(("is_terminal", "variables"), [(False, {}), (True, {"BRIDGE_LOG_FORMAT": "json"})])
def test_the_log_is_json(is_terminal, variables, tmp_path):
    assert json.loads(first_line(is_terminal, tmp_path, **variables))["message"] == "listening"


@pytest.mark.parametrize(
    ("is_terminal", "variables", "has_colour"),
    [(True, {}, True), (True, {"NO_COLOR": "1"}, False), (False, {"BRIDGE_LOG_FORMAT": "text"}, False)],
)
def test_the_log_is_text(is_terminal, variables, has_colour, tmp_path):
    line = first_line(is_terminal, tmp_path, **variables)
    assert "listening" in line and not line.startswith("{")
    assert ("\x1b[" in line) == has_colour


def test_an_unknown_form_is_refused(tmp_path):
    assert "text or json" in first_line(False, tmp_path, BRIDGE_LOG_FORMAT="xml")


def test_every_line_is_written_or_counted_as_dropped(tmp_path):
    port, turns = free_port(), 10_000
    vendor = {"MAIAGENT_API_KEY": "key", "MAIAGENT_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    command = [BINARY, "serve", "--listen", f"127.0.0.1:{port}", "--store", "memory:"]
    with subprocess.Popen(command, env=vendor, cwd=tmp_path, stderr=subprocess.PIPE) as bridge:
        try:
            bridge.stderr.readline()
            client = http.client.HTTPConnection("127.0.0.1", port)
            for _ in range(turns):
                client.request("POST", "/v1/responses", json.dumps(FAILING_TURN), {"content-type": "application/json"})
                client.getresponse().read()
            # Reading makes room in the queue for the warning.
            lines = [bridge.stderr.readline() for _ in range(1000)]
            bridge.terminate()
            lines = [json.loads(line) for line in lines + bridge.stderr.readlines()]
        finally:
            bridge.kill()
    written = sum(line["message"] == "turn" for line in lines)
    assert 0 < lines[-1]["dropped"] == turns - written
