"""Whether one client's heavy request stalls another's stream."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from .. import bodies, client, report
from ..bench import Bench
from ..bodies import Json
from ..process import Failure
from ..report import Samples
from ..subjects import SECOND_MODEL, Bridge, Subject


def neighbour(bench: Bench, subjects: Sequence[Subject]) -> None:
    files = {name: bench.directory / f"heavy-{nth}.json" for nth, name in enumerate(("30 MB file", "50,000 items"))}
    for file, body in zip(files.values(), (_with_file(), _with_items()), strict=True):
        file.write_bytes(bodies.encode(body | {"model": SECOND_MODEL}))
    samples = Samples()
    # The heavy request has a vendor of its own, which would otherwise stall the stream itself.
    with bench.with_own_vendor() as other, ExitStack() as stack:
        bridges: list[Subject] = [
            replace(subject, second_vendor=other.vendor) for subject in subjects if isinstance(subject, Bridge)
        ]
        servers = stack.enter_context(bench.start_all(bridges))
        for subject in bench.interleaved(bridges):
            port = servers[subject].port
            samples.add(subject, alone=_worst_gap(port))
            samples.add(subject, **{name: _worst_gap_beside(file, port) for name, file in files.items()})

    report.heading("The longest gap between chunks that are sent 5 ms apart, in ms, beside a heavy request")
    lines = {subject: samples.cells(subject, "alone", *files) for subject in bridges}
    report.subject_table(["Alone", *files], lines)


def _with_file() -> Json:
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "QUJD" * 7_500_000}
    return bodies.request("text") | {"input": [{"role": "user", "content": [file]}, bodies.question("text")]}


def _with_items() -> Json:
    items = [{"role": ("user", "assistant")[nth % 2], "content": f"Message {nth}."} for nth in range(49_998)]
    return bodies.request("text") | {"input": [*items, bodies.question("text")]}


def _worst_gap_beside(body: Path, port: int) -> float:
    # Another process sends it, so that the reader of the stream never waits for Python's lock.
    with subprocess.Popen([sys.executable, "-m", "harness.send", str(port), body]) as sender:
        gaps = [_worst_gap(port)]
        while sender.poll() is None:
            gaps.append(_worst_gap(port))
    if sender.returncode != 0:
        raise Failure("the heavy request failed")
    return max(gaps)


def _worst_gap(port: int) -> float:
    with closing(client.Client(port)) as reader:
        reader.send(bodies.request("paced"))
        arrivals = [arrived for arrived, _ in reader.chunks()]
    return max(later - earlier for earlier, later in pairwise(arrivals)) * 1000
