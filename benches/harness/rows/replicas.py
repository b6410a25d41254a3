"""Two replicas on one Redis: what a turn costs each side, for sizing a fleet."""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .. import client, report, wrk
from ..bench import Bench
from ..process import Command, Server, free_port, serving
from ..report import Samples
from ..subjects import Bridge, Subject

COLUMNS = {
    "bridge": "Bridge CPU µs",
    "redis": "Redis CPU µs",
    "trips": "Round trips",
    "commands": "Commands in scripts",
    "sent": "Bytes to Redis",
    "received": "Bytes from Redis",
    "stored": "Bytes of Redis memory",
}


def redis(bench: Bench, subjects: Sequence[Subject]) -> None:
    count, first, continued = 100 if bench.quick else 2000, Samples(), Samples()
    for subject in bench.interleaved(subjects):
        assert isinstance(subject, Bridge)
        directory, port = bench.new_directory("redis"), free_port()
        command = Command(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], {})
        replica = replace(subject, store=f"redis://127.0.0.1:{port}", durable=False)
        with (
            serving(command, port, directory) as store,
            bench.start(replica) as one,
            bench.start(replica, profiled=False) as other,
        ):
            load, files = wrk.Load("text", connections=8, count=count), [directory / "one", directory / "other"]
            for server in (one, other):
                client.check(server, "text")
                wrk.run(server, replace(load, count=count // 10))
            first.add(subject, **_measure(store, [one, other], [replace(load, ids=file) for file in files]))
            # Each replica continues the other's turns, as it would behind a load balancer.
            continued.add(subject, **_measure(store, [other, one], [replace(load, parents=file) for file in files]))

    title = "Two replicas on one Redis without persistence, 8 connections each, per turn"
    report.heading(title, "none; these figures size a fleet")
    lines = (
        [subject.name, name, *samples.cells(subject, *COLUMNS)]
        for subject in subjects
        for name, samples in (("first", first), ("continued", continued))
    )
    report.table(["Subject", "Turn", *COLUMNS.values()], lines)


def _measure(store: Server, replicas: Sequence[Server], loads: Sequence[wrk.Load]) -> dict[str, float]:
    before = _totals(store, replicas)
    with ThreadPoolExecutor() as pool:
        turns = sum(result.requests for result in pool.map(wrk.run, replicas, loads))
    return {name: (total - before[name]) / turns for name, total in _totals(store, replicas).items()}


def _totals(store: Server, replicas: Sequence[Server]) -> dict[str, float]:
    text = subprocess.check_output(["redis-cli", "-h", "127.0.0.1", "-p", str(store.port), "INFO", "ALL"], text=True)
    info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    # Without durability the bridge waits for nothing, so a turn sends little but calls of its scripts.
    trips = int(info["cmdstat_evalsha"].removeprefix("calls=").partition(",")[0])
    return {
        "bridge": sum(server.cpu_micros() for server in replicas),
        "redis": store.cpu_micros(),
        "trips": trips,
        "commands": int(info["total_commands_processed"]) - trips,
        "sent": int(info["total_net_input_bytes"]),
        "received": int(info["total_net_output_bytes"]),
        "stored": int(info["used_memory"]),
    }
