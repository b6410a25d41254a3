"""Whether one client's heavy request stalls another's stream."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import bodies, client, report
from ..bench import Bench
from ..bodies import Json
from ..process import Failure
from ..report import Samples
from ..subjects import Subject


def neighbour(bench: Bench, subjects: Sequence[Subject]) -> None:
    files = {name: bench.directory / f"heavy-{nth}.json" for nth, name in enumerate(("30 MB file", "50,000 items"))}
    for file, body in zip(files.values(), (_with_file(), _with_items()), strict=True):
        file.write_bytes(bodies.encode(body))
    samples = Samples()
    with bench.start_all(subjects) as servers:
        for subject in bench.interleaved(subjects):
            port = servers[subject].port
            samples.add(subject, alone=_worst_delay(port))
            samples.add(subject, **{name: _worst_delay_beside(file, port) for name, file in files.items()})

    report.heading("The longest delay of a chunk in a paced stream, in ms, beside a heavy request")
    lines = {subject: samples.cells(subject, "alone", *files) for subject in subjects}
    report.subject_table(["Alone", *files], lines)


def _with_file() -> Json:
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "QUJD" * 7_500_000}
    return bodies.request("text") | {"input": [{"role": "user", "content": [file]}, bodies.question("text")]}


def _with_items() -> Json:
    items = [{"role": ("user", "assistant")[nth % 2], "content": f"Message {nth}."} for nth in range(49_998)]
    return bodies.request("text") | {"input": [*items, bodies.question("text")]}


def _worst_delay_beside(body: Path, port: int) -> float:
    # Another process sends it, so that the reader of the stream never waits for Python's lock.
    with subprocess.Popen([sys.executable, "-m", "harness.send", str(port), body]) as sender:
        delays = [_worst_delay(port)]
        while sender.poll() is None:
            delays.append(_worst_delay(port))
    if sender.returncode != 0:
        raise Failure("the heavy request failed")
    return max(delays)


def _worst_delay(port: int) -> float:
    """The heavy request also stalls the canned vendor, so each chunk is timed from when the vendor sent it."""
    delays, _ = client.chunk_delays(port)
    return max(delays)
