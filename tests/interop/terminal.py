"""A reader's terminal. It types a page's commands as shown, with only the placeholders and ports filled in."""

import json
import re
import signal
import subprocess
from urllib.request import Request, urlopen

from program import BINARY, announced, free_port
from vendor import CHATBOT, KEY

PLACEHOLDERS = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_CHATBOT_ID": CHATBOT}


class Terminal:
    def __init__(self, directory, environment):
        self.directory = directory
        self.exports = []
        (directory / "bin").mkdir()
        (directory / "bin/responses-bridge").symlink_to(BINARY)
        path = f"{directory}/bin:{environment['PATH']}"
        # A reader's bridges all take one port, and the default store knows its owner by that.
        self.environment = environment | {"PATH": path, "BRIDGE_LISTEN": f"127.0.0.1:{free_port()}"}

    def export(self, command):
        self.exports.append(re.sub(r"(\w+)=\.\.\.", lambda found: f"{found[1]}={PLACEHOLDERS[found[1]]}", command))

    def run(self, command):
        with self.start(command) as process:
            printed = process.stdout.read()
        assert process.returncode == 0, f"{command}\n{printed}"
        return printed

    def serve(self, command):
        """Asks the server one question, presses Ctrl-C, and returns the answer."""
        with self.start(f"exec {command}") as process:
            try:
                body = json.dumps({"model": "support", "input": "Hello"}).encode()
                with urlopen(Request(f"http://{announced(process.stdout)}/v1/responses", body), timeout=30) as reply:
                    answer = json.load(reply)["output"][0]["content"][0]["text"]
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 0, command
            finally:
                process.kill()
        return answer

    def check_on_redis(self, command):
        """Starts a Redis with this command, and returns what `check --live` says about it."""
        port = free_port()
        with self.start(f"exec {command} --bind 127.0.0.1 --port {port}") as server:
            try:
                assert any("Ready to accept connections" in line for line in server.stdout), command
                self.export("export MAIAGENT_API_KEY=... MAIAGENT_CHATBOT_ID=...")
                return self.run(f"BRIDGE_STORE=redis://127.0.0.1:{port} responses-bridge check --live")
            finally:
                server.kill()

    def start(self, command):
        script = "\n".join([*self.exports, command])
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        shell = ["bash", "--norc", "-euo", "pipefail", "-c", script]
        return subprocess.Popen(shell, cwd=self.directory, env=self.environment, **pipes)
