"""Servers that the harness starts, and what they cost."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """Something that would make a figure meaningless."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    directory: Path
    started: float
    # Whether its clients speak Chat Completions, and not Responses.
    through_chat: bool = False

    def cpu_micros(self) -> float:
        # A process's CPU clock counts in nanoseconds and, unlike schedstat, remembers threads that have ended.
        return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in self._family()) / 1000

    def rss_mib(self) -> float:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self._family())
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def peak_mib(self) -> float:
        return self._figure("status", "VmHWM:") / 1024

    def written_mib(self) -> float:
        return self._figure("io", "wchar:") / 2**20

    def _figure(self, file: str, name: str) -> int:
        words = Path(f"/proc/{self.pid}/{file}").read_text().split()
        return int(words[words.index(name) + 1])

    def open_files(self) -> int:
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self._family())

    def _family(self) -> Iterator[int]:
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(ProcessLookupError):
                if os.getsid(pid) == self.pid:
                    yield pid


@contextmanager
def serving(command: Command, port: int, directory: Path) -> Iterator[Server]:
    """Runs a command, from when its port is open until the block ends."""
    log = directory / "log"
    # Nothing is inherited: a proxy setting or a vendor's key must not take a request off this machine.
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), **command.environment}
    with log.open("wb") as output:
        started = time.perf_counter()
        child = subprocess.Popen(
            command.arguments,
            env=environment,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not _is_open(port):
            waited = time.perf_counter() - started
            if child.poll() is not None or waited > 180:
                raise Failure(f"{command.arguments[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(max(0.0005, waited / 100))
        yield Server(child.pid, port, directory, started)
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@contextmanager
def profiling(pid: int, file: Path, flags: Sequence[str]) -> Iterator[None]:
    perf = subprocess.Popen(["perf", "record", *flags, "--output", file, "--pid", str(pid)], stdout=2)
    try:
        yield
    finally:
        perf.send_signal(signal.SIGINT)
        perf.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0 and probe.getsockname() != probe.getpeername()
