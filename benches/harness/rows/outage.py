"""What a turn costs more while its vendor is down, and a fallback answers."""

import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import median

from .. import bodies, client, report
from ..bench import Bench
from ..client import Client
from ..process import Failure
from ..report import Samples
from ..subjects import FAILING_MODEL, Bridge, Subject
from ..vendor import Vendor

TARGET_MILLIS = 5
# The bridge cools a silent backend down after this many turns.
TURNS_TO_FIND_OUT = 3


def outage(bench: Bench, subjects: Sequence[Subject]) -> None:
    for title, is_listening in (("refuses connections", False), ("hangs", True)):
        samples = Samples()
        for subject in bench.interleaved(subjects):
            _measure(bench, subject, is_listening, samples)
        report.heading(
            f"A turn while its vendor {title}", f"under {TARGET_MILLIS} ms more, once the bridge has found out"
        )
        lines = {
            subject: [
                *samples.cells(subject, "first", "direct", "added"),
                report.verdict(subject, (samples.of(subject, "added"), TARGET_MILLIS)),
            ]
            for subject in subjects
        }
        report.subject_table(["The first turn, ms", "The fallback alone, ms", "Added, ms", "Target"], lines)


def _measure(bench: Bench, subject: Subject, is_listening: bool, samples: Samples) -> None:
    if not isinstance(subject, Bridge):
        return
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if is_listening:
            dead.listen()
        with (
            bench.start(replace(subject, failing_vendor=Vendor(dead.getsockname()[1]))) as server,
            closing(Client(server.port)) as caller,
        ):
            _turn(caller, bodies.MODEL)
            finding_out = [_turn(caller, FAILING_MODEL) for _ in range(TURNS_TO_FIND_OUT if is_listening else 1)]
            pairs = [(_turn(caller, bodies.MODEL), _turn(caller, FAILING_MODEL)) for _ in range(200)]
    direct = median(direct for direct, _ in pairs)
    samples.add(subject, first=finding_out[0], direct=direct, added=median(failing for _, failing in pairs) - direct)


def _turn(caller: Client, model: str) -> float:
    """Returns its time in ms."""
    reply = caller.turn({**bodies.request("call"), "model": model})
    if not client.has_call(reply.body):
        raise Failure(f"the reply has no call: {reply.body}")
    return reply.millis
