"""Single requests, and the checks of their replies."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from itertools import pairwise

from . import bodies
from .bodies import Cue, Json
from .process import Failure, Server

CHUNKS = 200
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {bodies.KEY}"}


@dataclass(frozen=True)
class Reply:
    body: Json
    thread: str | None
    millis: float


class Client:
    def __init__(self, port: int, through_chat: bool = False) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=60)
        self.through_chat = through_chat

    @staticmethod
    def of(server: Server) -> "Client":
        return Client(server.port, server.through_chat)

    def close(self) -> None:
        self._connection.close()

    def get(self, path: str) -> None:
        self._connection.request("GET", path)
        self._response().read()

    def turn(self, body: Json) -> Reply:
        return self.encoded_turn(self._encode(body))

    def encoded_turn(self, body: bytes) -> Reply:
        started = time.perf_counter()
        self._send(body)
        response = self._response()
        content = response.read()
        millis = (time.perf_counter() - started) * 1000
        return Reply(json.loads(content), response.getheader("x-bridge-thread"), millis)

    def send(self, body: Json) -> None:
        self._send(self._encode(body))

    def call(self, method: str, path: str, body: bytes = b"") -> Json:
        reply: Json = json.load(self.open(method, path, body))
        return reply

    def open(self, method: str, path: str, body: bytes = b"", content_type: str = "application/json") -> HTTPResponse:
        self._connection.request(method, path, body, HEADERS | {"Content-Type": content_type})
        return self._response()

    def chunks(self) -> Iterator[tuple[float, str]]:
        """The text of the stream that was asked for, each piece with the time at which it arrived."""
        is_complete = False
        for line in self._response():
            arrived = time.monotonic()
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            if "choices" in event:
                text = "".join(choice["delta"].get("content") or "" for choice in event["choices"])
                is_complete |= any(choice.get("finish_reason") == "stop" for choice in event["choices"])
            else:
                text = event["delta"] if event["type"] == "response.output_text.delta" else ""
                is_complete = event["type"] == "response.completed"
            if text:
                yield arrived, text
        if not is_complete:
            raise Failure("a stream did not complete")

    def _encode(self, body: Json) -> bytes:
        return bodies.encode(bodies.as_chat(body) if self.through_chat else body)

    def _send(self, body: bytes) -> None:
        self._connection.request("POST", route(self.through_chat), body, HEADERS)

    def _response(self) -> HTTPResponse:
        response = self._connection.getresponse()
        if response.status != 200:
            raise Failure(f"status {response.status}: {response.read()[:600]!r}")
        return response


def route(through_chat: bool) -> str:
    return "/v1/chat/completions" if through_chat else "/v1/responses"


def check(server: Server, cue: Cue) -> None:
    """Fails unless a reply carries all that the vendor said."""
    if cue == "paced":
        chunk_delays(server)
        return
    with closing(Client.of(server)) as client:
        if cue in ("burst", "onewrite"):
            client.send(bodies.request(cue))
            heard = "".join(text for _, text in client.chunks())
            is_right = heard == "".join(f"w{nth + 1} " for nth in range(CHUNKS))
        else:
            body = client.turn(bodies.request(cue)).body
            heard, is_right = str(body), has_call(body) if cue == "call" else has_text(body)
    if not is_right:
        raise Failure(f"the reply to cue:{cue} is wrong: {heard[:2000]}")


def has_call(body: Json) -> bool:
    if "choices" in body:
        calls = [call["function"] for call in body["choices"][0]["message"]["tool_calls"]]
    else:
        calls = [item for item in body["output"] if item["type"] == "function_call"]
    return [(call["name"], json.loads(call["arguments"])) for call in calls] == [("search_orders", {"query": "Taipei"})]


def has_text(body: Json) -> bool:
    return "should arrive on Thursday." in str(body.get("output") or body.get("choices"))


def chunk_delays(server: Server) -> tuple[list[float], set[int]]:
    """Of one paced stream: each chunk's delay in ms, and which chunks came only after the vendor had sent the next."""
    with closing(Client.of(server)) as client:
        client.send(bodies.request("paced"))
        # The text of a chunk is the time at which the vendor sent it.
        times = [(float(sent), arrived) for arrived, text in client.chunks() for sent in text.split()]
    if len(times) != CHUNKS:
        raise Failure(f"a paced stream had {len(times)} chunks")
    late = {nth for nth, ((_, arrived), (next_sent, _)) in enumerate(pairwise(times)) if arrived > next_sent}
    return [(arrived - sent) * 1000 for sent, arrived in times], late
