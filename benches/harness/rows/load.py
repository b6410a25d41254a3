"""The rows that put a steady load on each subject and compare it with nginx and SMG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles

from .. import client, report, wrk
from ..bench import Bench
from ..bodies import Cue
from ..process import Server
from ..report import Samples, spread, verdict
from ..subjects import NGINX, SMG, Subject


@dataclass(frozen=True)
class Steady:
    title: str
    cue: Cue
    limit: float
    connections: int = 16
    judged: str = "cpu"
    tls: bool = False

    def __call__(self, bench: Bench, subjects: Sequence[Subject]) -> None:
        samples = Samples()
        load = wrk.Load(self.cue, self.connections, bench.seconds)
        held = {subject: set(range(client.CHUNKS)) for subject in subjects}
        with bench.with_own_vendor(self.tls) as own, own.start_all(subjects) as servers:
            for server in servers.values():
                client.check(server, self.cue)
                wrk.run(server, replace(load, seconds=bench.seconds / 4))
            for subject in bench.interleaved(subjects):
                samples.add(subject, **_measure(servers[subject], load))
                if self.cue == "paced":
                    delays, late = client.chunk_delays(servers[subject])
                    p99 = quantiles(delays, n=100)[-1]
                    samples.add(subject, delay=median(delays), delay_p99=p99, delay_max=max(delays), late=len(late))
                    # A busy machine makes some chunks late, but not the same ones each time.
                    held[subject] &= late
        self._report(samples, subjects)
        if self.cue == "paced":
            _report_delays(samples, held)

    def _report(self, samples: Samples, subjects: Sequence[Subject]) -> None:
        judged = "CPU" if self.judged == "cpu" else "median latency"
        report.heading(self.title, f"{judged} at most {self.limit:g} × nginx")
        lines = {}
        for subject in subjects:
            ratios = samples.over(NGINX, subject, self.judged)
            figures = samples.cells(subject, "cpu", "p50", "p99", "rate", "rss")
            lines[subject] = [
                *figures,
                spread(samples.over(SMG, subject, "cpu")),
                spread(ratios),
                verdict(subject, (ratios, self.limit)),
            ]
        columns = [
            "CPU µs/request",
            "p50 ms",
            "p99 ms",
            "Requests/s",
            "RSS MiB",
            "× SMG, CPU",
            f"× nginx, {judged}",
            "Target",
        ]
        report.subject_table(columns, lines)


def _measure(server: Server, load: wrk.Load) -> dict[str, float]:
    before = server.cpu_micros()
    result = wrk.run(server, load)
    return {
        "cpu": (server.cpu_micros() - before) / result.requests,
        "p50": result.p50_millis,
        "p99": result.p99_millis,
        "rate": result.requests / result.seconds,
        "rss": server.rss_mib(),
    }


def _report_delays(samples: Samples, held: Mapping[Subject, set[int]]) -> None:
    target = "no chunk held back, that is, late in every repeat. A late chunk arrives after the next was sent"
    report.heading("Delay of each chunk of one paced stream, from the vendor's clock to the client", target)
    lines = {
        subject: [
            *samples.cells(subject, "delay", "delay_p99", "delay_max", "late"),
            str(len(chunks)),
            verdict(subject, ([len(chunks)], 0)),
        ]
        for subject, chunks in held.items()
    }
    report.subject_table(["p50 ms", "p99 ms", "Longest ms", "Late, of 200", "Held back", "Target"], lines)


plain = Steady("Plain request, 5 tools, 16 connections", "call", 3)
sqlite = Steady("Plain request on SQLite, synced before the reply, 16 connections", "call", 8)
tls = Steady("Plain request with a TLS vendor, 16 connections", "call", 3, tls=True)
workers = Steady("Plain request with one worker and with two, 64 connections", "call", 3, connections=64)
one_write = Steady("Stream of 200 chunks that the vendor sends in one write, 16 connections", "onewrite", 3)
burst = Steady("Stream of 200 chunks in a burst, 16 connections", "burst", 3)
paced = Steady("Stream of 200 chunks 5 ms apart, 16 connections", "paced", 1.3)
single = Steady("Plain request, one connection", "call", 2, connections=1, judged="p50")
