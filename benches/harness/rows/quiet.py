"""One turn after a pause, which may have to connect to its vendor again."""

import time
from collections.abc import Sequence
from contextlib import closing

from .. import bodies, client, report
from ..bench import Bench
from ..client import Client
from ..process import Failure, Server
from ..report import Samples
from ..subjects import Subject

PAUSE_SECONDS = 30


def quiet(bench: Bench, subjects: Sequence[Subject]) -> None:
    samples = Samples()
    with bench.with_own_vendor(tls=True) as own, own.start_all(subjects) as servers:
        for server in servers.values():
            _turn(server)
        for _ in range(bench.repeats):
            time.sleep(5 if bench.quick else PAUSE_SECONDS)
            for subject, server in servers.items():
                cpu, millis = _turn(server)
                _, next_millis = _turn(server)
                samples.add(subject, cpu=cpu, millis=millis, next_millis=next_millis)

    report.heading(f"One turn after {PAUSE_SECONDS} s of quiet, with a TLS vendor")
    lines = {subject: samples.cells(subject, "cpu", "millis", "next_millis") for subject in subjects}
    report.subject_table(["CPU µs", "ms", "The next turn, ms"], lines)


def _turn(server: Server) -> tuple[float, float]:
    """Returns its CPU in µs, and its time in ms."""
    before = server.cpu_micros()
    with closing(Client.of(server)) as caller:
        reply = caller.turn(bodies.request("call"))
    if not client.has_call(reply.body):
        raise Failure(f"the reply has no call: {reply.body}")
    return server.cpu_micros() - before, reply.millis
