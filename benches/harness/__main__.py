"""The command line: which rows run, on which subjects."""

import argparse
import os
import resource
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import nginx, programs
from .bench import Bench
from .process import Failure, free_port, serving
from .rows import edits, footprint, growth, history, load, neighbour, outage, quiet, replicas
from .subjects import (
    ALL,
    CHAT,
    CHAT_SQLITE,
    CHAT_TO_CHAT,
    IN_MEMORY,
    LITELLM,
    MAIAGENT,
    MAIAGENT_SQLITE,
    NGINX,
    RESPONSES_PROXY,
    SMG,
    TWO_WORKERS,
    Bridge,
    Subject,
)
from .vendor import Vendor

FIELD = (NGINX, SMG, *IN_MEMORY, RESPONSES_PROXY, LITELLM)
ROWS: dict[str, tuple[Callable[[Bench, Sequence[Subject]], None], Sequence[Subject]]] = {
    "plain": (load.plain, FIELD),
    "sqlite": (load.sqlite, (NGINX, MAIAGENT_SQLITE, CHAT_SQLITE)),
    # responses-proxy does not take a private CA from SSL_CERT_FILE.
    "tls": (load.tls, (NGINX, SMG, CHAT_TO_CHAT, MAIAGENT, LITELLM)),
    "quiet": (quiet.quiet, (NGINX, SMG, CHAT_TO_CHAT, MAIAGENT, LITELLM)),
    "outage": (outage.outage, (MAIAGENT, CHAT)),
    "workers": (load.workers, (NGINX, MAIAGENT, TWO_WORKERS)),
    "burst": (load.burst, FIELD),
    "onewrite": (load.one_write, FIELD),
    "paced": (load.paced, FIELD),
    "single": (load.single, FIELD),
    "turns": (history.turns, (MAIAGENT, MAIAGENT_SQLITE)),
    "replay": (history.replay, (NGINX, SMG, *IN_MEMORY, MAIAGENT_SQLITE, CHAT_SQLITE)),
    "agent": (history.agent, (NGINX, SMG, *IN_MEMORY, MAIAGENT_SQLITE, CHAT_SQLITE)),
    "edits": (edits.edits, (MAIAGENT, MAIAGENT_SQLITE)),
    "growth": (growth.growth, (CHAT_SQLITE,)),
    "neighbour": (neighbour.neighbour, (CHAT, CHAT_SQLITE)),
    # LiteLLM would need minutes to open this many.
    "streams": (footprint.streams, (NGINX, SMG, CHAT_TO_CHAT, MAIAGENT, RESPONSES_PROXY)),
    "idle": (footprint.idle, (NGINX, SMG, MAIAGENT, MAIAGENT_SQLITE, RESPONSES_PROXY, LITELLM)),
    "redis": (replicas.redis, (MAIAGENT, CHAT)),
    "million": (footprint.million, (MAIAGENT, MAIAGENT_SQLITE)),
}


def main() -> None:
    options, plan = parse()
    for subjects in plan.values():
        for subject in subjects:
            subject.install()
    # An open stream takes two descriptors of a proxy.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Unwinding is what stops the servers.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    # Not the system's temporary directory, where a sync may cost nothing.
    programs.WORK.mkdir(parents=True, exist_ok=True)
    directory, port = Path(tempfile.mkdtemp(prefix="run-", dir=programs.WORK)), free_port()
    repeats = options.repeats or (1 if options.quick else 5)
    seconds = options.seconds or (0.5 if options.quick else 2)
    bench = Bench(
        directory, Vendor(port), options.quick, repeats, seconds, options.perf, shlex.split(options.perf_flags)
    )
    print(f"{machine()}. Each figure is the median of {repeats} repeats, with their range in brackets.\n")
    try:
        with serving(nginx.vendor(directory, bench.vendor), port, directory):
            for row, subjects in plan.items():
                print(f"{row}:", file=sys.stderr)
                started = time.monotonic()
                ROWS[row][0](bench, subjects)
                print(f"{row} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    except (Failure, OSError, KeyboardInterrupt) as cause:
        sys.exit(f"{type(cause).__name__}: {cause}\nThe servers' logs are under {directory}")
    shutil.rmtree(directory)


def parse() -> tuple[argparse.Namespace, dict[str, list[Subject]]]:
    rows = "\n".join(f"  {row:10} {','.join(subject.name for subject in ROWS[row][1])}" for row in ROWS)
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures the bridge and its peers. BRIDGE_BINARY names a binary to use instead of building one.",
        epilog=f"rows, and their subjects:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--subjects", metavar="A,B", help="only these of each row's subjects")
    parser.add_argument("--quick", action="store_true", help="small sizes and one repeat, to try the harness")
    parser.add_argument("--repeats", type=int, metavar="N", help="default: 5")
    parser.add_argument("--seconds", type=float, metavar="S", help="of each repeat of a steady load; default: 2")
    parser.add_argument("--perf", type=Path, metavar="FILE", help="profile the one selected bridge with perf record")
    parser.add_argument("--perf-flags", default="-g", metavar="FLAGS", help="default: --perf-flags=-g")
    options = parser.parse_args()

    known = {subject.name for subject in ALL}
    names = set(options.subjects.split(",")) if options.subjects else known
    if unknown := (names - known) | (set(options.rows) - set(ROWS)):
        parser.error(f"no such row or subject: {', '.join(sorted(unknown))}")
    chosen = {row: [subject for subject in ROWS[row][1] if subject.name in names] for row in options.rows or ROWS}
    plan = {row: subjects for row, subjects in chosen.items() if subjects}
    if not plan:
        parser.error("these rows have none of these subjects")
    if options.perf and sum(isinstance(subject, Bridge) for subjects in plan.values() for subject in subjects) != 1:
        parser.error("--perf needs one row and one bridge subject")
    return options, plan


def machine() -> str:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    model = next(models, os.uname().machine).rpartition(": ")[2]
    peers = f"SMG {programs.SMG_VERSION}, responses-proxy {programs.RESPONSES_PROXY_VERSION}, LiteLLM {programs.LITELLM_VERSION}"
    return f"{len(os.sched_getaffinity(0))} cores ({model}), Linux {os.uname().release}, {peers}"


main()
