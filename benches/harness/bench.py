"""What every row is given: the run's settings, and a way to start subjects."""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from . import nginx
from .client import Client
from .process import Failure, Server, free_port, profiling, serving
from .subjects import Bridge, Subject
from .vendor import Vendor, make_certificates


@dataclass(frozen=True)
class Bench:
    directory: Path
    vendor: Vendor
    quick: bool
    repeats: int
    seconds: float
    perf: Path | None
    perf_flags: Sequence[str]

    @contextmanager
    def with_own_vendor(self, tls: bool = False) -> Iterator["Bench"]:
        directory, port = Path(tempfile.mkdtemp(prefix="vendor-", dir=self.directory)), free_port()
        vendor = Vendor(port, make_certificates(directory) if tls else None)
        with serving(nginx.vendor(directory, vendor), port, directory):
            yield replace(self, vendor=vendor)

    @contextmanager
    def start(self, subject: Subject, profiled: bool = True) -> Iterator[Server]:
        directory, port = self.new_directory(subject.name), free_port()
        with ExitStack() as stack:
            server = stack.enter_context(serving(subject.command(directory, port, self.vendor), port, directory))
            _wait_until_ready(port, subject.ready_path)
            print(f"  {subject.name}: pid {server.pid}", file=sys.stderr)
            if self.perf and profiled and isinstance(subject, Bridge):
                stack.enter_context(profiling(server.pid, self.perf, self.perf_flags))
            yield replace(server, through_chat=subject.through_chat)

    @contextmanager
    def start_all(self, subjects: Sequence[Subject]) -> Iterator[dict[Subject, Server]]:
        with ExitStack() as stack:
            yield {subject: stack.enter_context(self.start(subject)) for subject in subjects}

    def interleaved(self, subjects: Sequence[Subject]) -> Iterator[Subject]:
        """Each subject once per repeat, so that a noisy spell hits all alike."""
        for _ in range(self.repeats):
            yield from subjects

    def new_directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.directory))


def _wait_until_ready(port: int, path: str) -> None:
    deadline = time.monotonic() + 30
    with closing(Client(port)) as client:
        while True:
            try:
                client.get(path)
                return
            except Failure:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
