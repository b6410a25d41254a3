"""Whether a turn costs more as its history grows: continued by id, and replayed whole."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from statistics import median

from .. import bodies, report, stored
from ..agent import Agent
from ..bench import Bench
from ..bodies import Json
from ..client import Client, Reply, has_text
from ..process import Failure, Server
from ..report import Samples, ratios, spread, verdict
from ..subjects import NGINX, SMG, Subject

SIZES = {"100 kB": 100_000, "1 MB": 1_000_000}
SMG_LIMIT = 0.5


class Conversation:
    def __init__(self, client: Client, turns: int) -> None:
        self._client, self._last = client, _turn(client, bodies.request("text")).body["id"]
        for _ in range(turns - 1):
            self.go_on()

    def go_on(self) -> Reply:
        reply = _turn(self._client, bodies.request("text") | {"previous_response_id": self._last}, continues=True)
        self._last = reply.body["id"]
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
    """Each history is first seen whole, so its calls have ids that the subject has not made."""
    sizes = SIZES if bench.quick else SIZES | {"10 MB": 10_000_000}
    first = {name: Samples() for name in sizes}
    again = {name: Samples() for name in sizes}
    with bench.start_all(subjects) as servers:
        for server in servers.values():
            # The tool list is fitted and stored once, which must not be charged to the smallest history.
            with closing(Client.of(server)) as client:
                Agent(client).ask()
        for name, size in sizes.items():
            for subject in bench.interleaved(subjects):
                with closing(Client.of(servers[subject])) as client:
                    agent = Agent(client)
                    agent.bring(size)
                    first[name].add(subject, **_measure(servers[subject], [agent.ask]))
                    again[name].add(subject, **_measure(servers[subject], [agent.ask] * (10 if size < 5e6 else 3)))
    _report_replays("A history with 40 tools that is seen for the first time", first, subjects, None)
    _report_replays("The same history again, with one more question", again, subjects, SMG_LIMIT)


def agent(bench: Bench, subjects: Sequence[Subject]) -> None:
    """Each history is made by real turns, so its calls have the subject's own ids."""
    samples = {name: Samples() for name in SIZES}
    with bench.start_all(subjects) as servers, ExitStack() as stack:
        agents = {subject: Agent(stack.enter_context(closing(Client.of(servers[subject])))) for subject in subjects}
        for name, size in SIZES.items():
            for each in agents.values():
                each.grow(size)
            for subject in bench.interleaved(subjects):
                samples[name].add(subject, **_measure(servers[subject], [agents[subject].ask] * 10))
    _report_replays("A history with 40 tools that has grown turn by turn", samples, subjects, SMG_LIMIT)


def _report_replays(
    title: str, by_size: Mapping[str, Samples], subjects: Sequence[Subject], limit: float | None
) -> None:
    report.heading(title, None if limit is None else f"CPU at most {limit:g} × SMG")
    lines = []
    for name, samples in by_size.items():
        for subject in subjects:
            over_smg = samples.over(SMG, subject, "cpu")
            multiples = [spread(over_smg), spread(samples.over(NGINX, subject, "cpu"))]
            met = report.NONE if limit is None else verdict(subject, (over_smg, limit))
            lines.append([name, subject.name, *samples.cells(subject, *FIGURES), *multiples, met])
    report.table(["History", "Subject", *COLUMNS, "× SMG, CPU", "× nginx, CPU", "Target"], lines)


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
