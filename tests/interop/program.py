"""Starts the binary under test."""

import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

BINARY = Path(os.environ["BRIDGE_BINARY"]).absolute()
ANNOUNCEMENT = re.compile(r'(?:"address":"|^Still serving.*//)(127\.0\.0\.1:\d+)')


@contextmanager
def serving(*arguments, **variables):
    """Runs `serve` or `demo` on a free port, and gives its address."""
    command = [BINARY, *arguments, "--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as process:
        logger = threading.Thread(target=lambda: print(process.stdout.read()))
        try:
            address = announced(process.stdout)
            logger.start()
            yield address
        finally:
            process.kill()
            if logger.is_alive():
                logger.join()


def announced(lines):
    for line in lines:
        if found := ANNOUNCEMENT.search(line):
            return found[1]
        print(line, end="")
    raise AssertionError("the bridge did not start")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
