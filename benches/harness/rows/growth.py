"""Whether memory, CPU and stored bytes follow the job. Each case runs once at a size, and once at ten times that."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from .. import bodies, report, stored, websocket
from ..agent import Agent
from ..bench import Bench
from ..bodies import Json
from ..client import Client
from ..process import Failure, Server
from ..report import number
from ..subjects import CHAT_SQLITE, MAIAGENT_SQLITE, Bridge, Subject

Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    title: str
    measure: Callable[[Server, int], Figures]
    size: int
    subject: Bridge = CHAT_SQLITE


def growth(bench: Bench, _: Sequence[Subject]) -> None:
    lines = []
    for case in CASES:
        sizes = [case.size] if bench.quick else [case.size, case.size * 10]
        for size in sizes:
            with bench.with_own_vendor() as own, own.start(case.subject) as server:
                figures = case.measure(server, size)
            shown = ", ".join(f"{name} {number(value)}" for name, value in figures.items())
            lines.append([case.title.format(f"{size:,}"), shown])
    report.heading(
        "Growth, on SQLite with the default limits", "a peak within 512 MiB, and no faster growth than the job's"
    )
    report.table(["Case", "Result of one run"], lines)


def _mcp_results(server: Server, turns: int) -> Figures:
    def run(_: int) -> None:
        if str(_turn(server, {"input": "cue:fetch size:12000000"})).count("tool_result_size") != 4:
            raise Failure("the results were not refused")

    with ThreadPoolExecutor(turns) as pool:
        list(pool.map(run, range(turns)))
    return {"peak MiB": server.peak_mib()}


def _replays(server: Server, count: int) -> Figures:
    with closing(Client.of(server)) as unused:
        agent = Agent(unused)
        agent.bring(5_000_000)
        agent.add(bodies.question("paced"))
    body = agent.body().replace(b'"stream":false', b'"stream":true')

    def is_served(_: int) -> bool:
        with closing(Client.of(server)) as client:
            try:
                return b"[DONE]" in client.open("POST", "/v1/chat/completions", body).read()
            except (Failure, ConnectionError) as cause:
                # A refused client may be cut off before it has sent everything.
                if isinstance(cause, Failure) and "all_bodies_size" not in str(cause):
                    raise
                return False

    with ThreadPoolExecutor(count) as pool:
        served = sum(pool.map(is_served, range(count)))
    return {"served": served, "peak MiB": server.peak_mib(), "MiB 6 s later": _rss_later(server)}


def _downloads(server: Server, count: int) -> Figures:
    size = 30 << 20
    fields = [(b'name="purpose"', b"user_data"), (b'name="file"; filename="a.txt"', b"x" * size)]
    form = b"".join(b"--end\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % field for field in fields)
    with closing(Client.of(server)) as client:
        file = json.load(client.open("POST", "/v1/files", form + b"--end--", "multipart/form-data; boundary=end"))
    cpu = server.cpu_micros()

    def download(_: int) -> None:
        with closing(Client.of(server)) as client:
            if len(client.open("GET", f"/v1/files/{file['id']}/content").read()) != size:
                raise Failure("a download was cut short")

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(download, range(count)))
    each = (server.cpu_micros() - cpu) / count / 1000
    return {"CPU ms each": each, "peak MiB": server.peak_mib(), "MiB 6 s later": _rss_later(server)}


def _idle_sockets(server: Server, count: int) -> Figures:
    body = {"model": bodies.MODEL, "store": False, "input": "y" * 1_000_000 + "cue:onewrite"}
    with ExitStack() as sockets:
        for _ in range(count):
            sockets.enter_context(websocket.after_one_turn(server.port, body))
        _turn(server, {"input": "z" * 2_000_000 + "cue:text"})
        return {"peak MiB": server.peak_mib()}


def _window(server: Server, turns: int) -> Figures:
    messages: list[Json] = []
    for _ in range(turns):
        text = "".join(bodies.fresh() for _ in range(110))
        messages.append({"role": "user", "content": f"{text} cue:text"})
        reply = _turn(server, {"input": messages[-99:]})
        messages.append({"role": "assistant", "content": reply["output"][0]["content"][0]["text"]})
    return {"stored MiB": (stored.content_bytes(server) or 0) / 2**20, "CPU s": server.cpu_micros() / 1e6}


def _waiting_jobs(server: Server, count: int) -> Figures:
    for _ in range(count):
        _turn(server, {"input": "cue:open", "background": True})
    time.sleep(1)
    cpu = server.cpu_micros()
    # This is the default time between two heartbeats.
    time.sleep(10)
    return {"% of a core": (server.cpu_micros() - cpu) / 1e5, "MiB": server.rss_mib()}


def _job_stream(server: Server, chunks: int) -> Figures:
    written = server.written_mib()
    body = {"model": bodies.MODEL, "input": f"cue:paced size:{chunks}", "background": True, "stream": True}
    with closing(Client.of(server)) as client:
        client.send(body)
        if sum(1 for _ in client.chunks()) != chunks:
            raise Failure("a background stream has lost chunks")
    return {"MiB written": server.written_mib() - written}


def _developer_messages(server: Server, turns: int) -> Figures:
    last = None
    for nth in range(turns):
        rule = {"role": "developer", "content": f"Rule {nth}: mention the offer {bodies.fresh()} if it fits."}
        last = _turn(server, {"previous_response_id": last, "input": [rule, bodies.question("text")]})["id"]
    return {"stored MiB": (stored.content_bytes(server) or 0) / 2**20, "CPU s": server.cpu_micros() / 1e6}


def _turn(server: Server, body: Json) -> Json:
    with closing(Client.of(server)) as client:
        return client.turn({"model": bodies.MODEL} | body).body


def _rss_later(server: Server) -> float:
    time.sleep(6)
    return server.rss_mib()


CASES = (
    Case("{} turns with four MCP results of 12 MB", _mcp_results, 10, replace(CHAT_SQLITE, has_mcp_server=True)),
    Case("{} Chat replays of 5 MB at once", _replays, 45, replace(CHAT_SQLITE, through_chat=True)),
    Case("{} downloads of 30 MiB, 24 at once", _downloads, 24),
    Case("A request of 2 MB beside {} idle WebSockets, each after a turn of 1 MB", _idle_sockets, 300),
    Case("{} stored turns with a window of 100 messages", _window, 250),
    Case("{} waiting background responses", _waiting_jobs, 300),
    Case("A background stream of {} chunks, 5 ms apart", _job_stream, 100),
    Case("{} turns by id, each with a new developer message", _developer_messages, 100, MAIAGENT_SQLITE),
)
