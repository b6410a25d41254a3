"""Whether a turn costs more as its history grows: continued by id, and replayed whole."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from statistics import median

from .. import bodies, report, stored
from ..bench import Bench
from ..bodies import Json
from ..client import Client, Reply, has_text
from ..process import Failure, Server
from ..report import Samples, ratios, spread, verdict
from ..subjects import NGINX, Subject

SMALL, LARGE = "100 kB", "1 MB"


class Conversation:
    def __init__(self, client: Client, turns: int) -> None:
        self._client, self._last = client, _turn(client, bodies.request("text")).body["id"]
        for _ in range(turns - 1):
            self.go_on()

    def go_on(self) -> Reply:
        reply = _turn(self._client, bodies.request("text") | {"previous_response_id": self._last}, continues=True)
        self._last = reply.body["id"]
        return reply


class Replay:
    def __init__(self, client: Client, size: int) -> None:
        self._client, self._is_known = client, False
        self._body = bodies.request("text", tools=40) | {"input": bodies.history(size)}

    def go_on(self) -> Reply:
        self._body["input"].append(bodies.question("text"))
        reply = _turn(self._client, self._body, continues=self._is_known)
        # nginx's reply is not a response, and nothing follows from it.
        self._is_known = "output" in reply.body
        self._body["input"] += reply.body.get("output", [])
        return reply


def turns(bench: Bench, subjects: Sequence[Subject]) -> None:
    length, window = (100, 10) if bench.quick else (1000, 40)
    early, late = Samples(), Samples()
    with bench.start_all(subjects) as servers:
        for subject in bench.interleaved(subjects):
            server = servers[subject]
            with closing(Client(server.port)) as client:
                # One turn is too short to time: many tenth turns stand for one, and so do the turns around the last.
                young, old = (
                    [Conversation(client, 9) for _ in range(window)],
                    Conversation(client, length - window // 2),
                )
                early.add(subject, **_measure(server, [conversation.go_on for conversation in young]))
                late.add(subject, **_measure(server, [old.go_on] * window))

    report.heading(f"Turn {length:,} of a conversation, continued by id", "at most 1.5 × turn 10, in time and bytes")
    lines = []
    for subject in subjects:
        growth = _growth(subject, early, late)
        met = verdict(subject, *((values, 1.5) for values in growth if values))
        lines += [
            [subject.name, "10", *early.cells(subject, *FIGURES), report.NONE],
            [subject.name, f"{length:,}", *late.cells(subject, *FIGURES), report.NONE],
            [subject.name, "ratio", *map(spread, growth), met],
        ]
    report.table(["Subject", "Turn", *COLUMNS, "Target"], lines)


def replay(bench: Bench, subjects: Sequence[Subject]) -> None:
    sizes = {SMALL: 100_000, LARGE: 1_000_000}
    first, again = ({name: Samples() for name in sizes} for _ in range(2))
    with bench.start_all(subjects) as servers:
        for server in servers.values():
            # The tool list is fitted and stored once, which must not be charged to the smaller history.
            with closing(Client(server.port)) as client:
                Replay(client, sizes[SMALL]).go_on()
        for subject in bench.interleaved(subjects):
            with closing(Client(servers[subject].port)) as client:
                measure = partial(_measure, servers[subject])
                for name, size in sizes.items():
                    history = Replay(client, size)
                    first[name].add(subject, **measure([history.go_on]))
                    again[name].add(subject, **measure([history.go_on] * (2 if bench.quick else 10)))

    target = "linear time (10 × the history in at most 12 × the time); only the new items stored (1.5 × the bytes)"
    report.heading("Replay of a whole history with 40 tools, plus one new message", target)
    lines = []
    for subject in subjects:
        for label, by_size in (("first seen", first), ("replayed", again)):
            for name, samples in by_size.items():
                floor = spread(samples.over_nginx(subject, "cpu"))
                lines.append([subject.name, f"{name}, {label}", *samples.cells(subject, *FIGURES), floor, report.NONE])
        if subject != NGINX:
            growth = _growth(subject, again[SMALL], again[LARGE])
            met = verdict(subject, *(pair for pair in zip(growth, (12, 12, 1.5), strict=True) if pair[0]))
            lines.append([subject.name, "ratio of replays", *map(spread, growth), report.NONE, met])
    report.table(["Subject", "History", *COLUMNS, "× nginx, CPU", "Target"], lines)


def _measure(server: Server, steps: Sequence[Callable[[], Reply]]) -> dict[str, float]:
    size, cpu = stored.content_bytes(server), server.cpu_micros()
    figures = {"millis": median(step().millis for step in steps), "cpu": (server.cpu_micros() - cpu) / len(steps)}
    if size is not None:
        figures["bytes"] = ((stored.content_bytes(server) or 0) - size) / len(steps)
    return figures


def _growth(subject: Subject, short: Samples, long: Samples) -> list[list[float]]:
    return [ratios(long.of(subject, figure), short.of(subject, figure)) for figure in FIGURES]


def _turn(client: Client, body: Json, continues: bool = False) -> Reply:
    reply = client.turn(body)
    if not has_text(reply.body):
        raise Failure(f"the reply is wrong: {str(reply.body)[:2000]}")
    if continues and reply.thread != "continued":
        raise Failure(f"the thread was {reply.thread}, not continued")
    return reply


FIGURES = ("millis", "cpu", "bytes")
COLUMNS = ("p50 ms", "CPU µs/turn", "Bytes stored/turn")
