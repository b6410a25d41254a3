"""Whether ten times the edits cost about ten times the CPU."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from .. import bodies, report
from ..bench import Bench
from ..client import Client
from ..process import Failure, Server
from ..report import Samples, ratios, spread
from ..subjects import Subject

STEPS = ("Adding 500 items", "Paging them", "Making 50 chained responses", "Deleting them")


def edits(bench: Bench, subjects: Sequence[Subject]) -> None:
    small, large = Samples(), Samples()
    with bench.start_all(subjects) as servers:
        for subject in bench.interleaved(subjects):
            small.add(subject, **_measure(servers[subject], 50))
            large.add(subject, **_measure(servers[subject], 500))

    report.heading("CPU for ten times the work, as a multiple")
    lines = {
        subject: [spread(ratios(large.of(subject, step), small.of(subject, step))) for step in STEPS]
        for subject in subjects
    }
    report.subject_table(STEPS, lines)


def _measure(server: Server, count: int) -> dict[str, float]:
    figures = {}
    with closing(Client(server.port)) as client:
        before = server.cpu_micros()
        for step, _ in zip(STEPS, _run_steps(client, count), strict=True):
            figures[step] = server.cpu_micros() - before
            before += figures[step]
    return figures


def _run_steps(client: Client, count: int) -> Iterator[None]:
    """Pauses after each of the STEPS."""
    items = f"/v1/conversations/{client.call('POST', '/v1/conversations')['id']}/items"
    for _ in range(count):
        client.call("POST", items, bodies.encode({"items": [bodies.question("text") for _ in range(10)]}))
    yield

    page = client.call("GET", f"{items}?limit=10")
    pages = 1
    while page["has_more"]:
        page = client.call("GET", f"{items}?limit=10&after={page['last_id']}")
        pages += 1
    if pages != count:
        raise Failure(f"{count * 10} items came in {pages} pages of ten")
    yield

    ids = [client.turn(bodies.request("text")).body["id"]]
    while len(ids) < count:
        ids.append(client.turn(bodies.request("text") | {"previous_response_id": ids[-1]}).body["id"])
    yield

    for response_id in ids:
        client.call("DELETE", f"/v1/responses/{response_id}")
    yield
