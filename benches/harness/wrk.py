"""Load from wrk. Every request has an input of its own, and every reply is checked."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import bodies
from .bodies import Cue
from .client import route
from .process import Failure, Server
from .programs import LUA


@dataclass(frozen=True)
class Load:
    cue: Cue
    connections: int = 16
    # Sending stops at whichever of these comes first.
    seconds: float = 1800
    count: int = 10**9
    # Files of response ids: one to write, and one with the turns to continue.
    ids: Path | None = None
    parents: Path | None = None


@dataclass(frozen=True)
class Result:
    requests: int
    seconds: float
    p50_millis: float
    p99_millis: float


def run(server: Server, load: Load) -> Result:
    stream_end = '"stop"' if server.through_chat else "response.completed"
    body = bodies.request(load.cue, "@unique@")
    url = f"http://127.0.0.1:{server.port}{route(server.through_chat)}"
    settings = {
        "PATH": os.environ["PATH"],
        "AUTHORIZATION": f"Bearer {bodies.KEY}",
        "BODY": bodies.encode(bodies.as_chat(body) if server.through_chat else body).decode(),
        "EXPECT": {"call": "Taipei", "text": "Thursday"}.get(load.cue, stream_end),
        "LABEL": bodies.fresh(),
        "CONNECTIONS": load.connections,
        "SECONDS": load.seconds,
        "COUNT": load.count,
        "IDS": load.ids,
        "PARENTS": load.parents,
    }
    limits = [f"--connections={load.connections}", f"--duration={load.seconds + 60:.0f}", "--timeout=60"]
    output = subprocess.run(
        ["wrk", "--threads=1", *limits, f"--script={LUA}/load.lua", url],
        env={name: str(value) for name, value in settings.items() if value is not None},
        capture_output=True,
        check=False,
        text=True,
        errors="replace",
    )
    match output.stdout.rstrip().rpartition("\n")[2].split():
        case ["result", requests, seconds, p50, p99]:
            return Result(int(requests), float(seconds), int(p50) / 1000, int(p99) / 1000)
        case _:
            raise Failure(f"wrk: {output.stdout}{output.stderr}")
