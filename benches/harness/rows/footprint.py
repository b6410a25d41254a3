"""Memory and disk: at rest, with many streams open, and after very many turns."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from .. import bodies, client, report, stored, wrk
from ..bench import Bench
from ..client import Client
from ..process import Failure
from ..report import Samples, number, spread, verdict
from ..subjects import NGINX, Bridge, Subject

OPENED_AT_ONCE = 50


def idle(bench: Bench, subjects: Sequence[Subject]) -> None:
    samples = Samples()
    for subject in bench.interleaved(subjects):
        with bench.start(subject) as server:
            ready = (time.perf_counter() - server.started) * 1000
            time.sleep(0.3)
            samples.add(subject, ready=ready, rss=server.rss_mib())
    report.heading("Idle, after a start with an empty store", "at most 20 MiB, ready in 50 ms")
    lines = {
        subject: [
            *samples.cells(subject, "rss", "ready"),
            spread(samples.over(NGINX, subject, "rss")),
            verdict(subject, (samples.of(subject, "rss"), 20), (samples.of(subject, "ready"), 50)),
        ]
        for subject in subjects
    }
    report.subject_table(["RSS MiB", "Ready in ms", "× nginx, RSS", "Target"], lines)


def streams(bench: Bench, subjects: Sequence[Subject]) -> None:
    count, samples = 200 if bench.quick else 5000, Samples()
    for subject in bench.interleaved(subjects):
        # New processes each time: an old proxy would reuse its memory, and an old vendor keeps abandoned streams open.
        with bench.with_own_vendor() as own, own.start(subject) as server, ExitStack() as connections:
            client.check(server, "burst")
            before, readers = server.rss_mib(), []
            for _ in range(count // OPENED_AT_ONCE):
                batch = [connections.enter_context(closing(Client.of(server))) for _ in range(OPENED_AT_ONCE)]
                for caller in batch:
                    caller.send(bodies.request("open"))
                readers += [caller.chunks() for caller in batch]
                if any(next(reader)[1] != "waiting " for reader in readers[-OPENED_AT_ONCE:]):
                    raise Failure("an open stream began with the wrong text")
            rss = server.rss_mib()
            if server.open_files() < 2 * count:
                raise Failure(f"{subject.name} did not keep {count} streams open")
            samples.add(subject, rss=rss, each=(rss - before) * 1024 / count)
    report.heading(f"{count:,} open streams, each past its first chunk", "at most 60 KiB each")
    lines = {
        subject: [
            *samples.cells(subject, "each", "rss"),
            spread(samples.over(NGINX, subject, "each")),
            verdict(subject, (samples.of(subject, "each"), 60)),
        ]
        for subject in subjects
    }
    report.subject_table(["KiB/stream", "RSS MiB", "× nginx, per stream", "Target"], lines)


def million(bench: Bench, subjects: Sequence[Subject]) -> None:
    step, cap = (300, "1MiB") if bench.quick else (100_000, "64MiB")
    lines = []
    for subject in subjects:
        assert isinstance(subject, Bridge)
        with bench.start(replace(subject, max_size=cap)) as server:
            client.check(server, "call")
            rss, disk = [], []
            for _ in range(10):
                wrk.run(server, wrk.Load("call", count=step))
                rss.append(server.rss_mib())
                disk.append(stored.disk_mib(server))
        for name, sizes in (("RSS", rss), ("Disk", disk)):
            if any(sizes):
                growth = max(sizes[5:]) / max(sizes[:5])
                lines.append([subject.name, name, *map(number, [*sizes, growth]), verdict(subject, ([growth], 1.05))])
    target = "memory and disk level off: the second half peaks at most 1.05 × as high as the first. One run, in MiB"
    report.heading(f"{step * 10:,} turns against a store cap of {cap}", target)
    report.table(["Subject", "After", *(f"{step * nth:,}" for nth in range(1, 11)), "Growth", "Target"], lines)
