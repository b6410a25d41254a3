"""A relay between a client and the bridge. It changes no byte, and reads what passed only afterwards."""

import json
import socket
import threading
from contextlib import suppress
from http.client import parse_headers
from io import BytesIO
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import NamedTuple

from websockets.frames import Opcode
from websockets.protocol import Protocol, Side


class Exchange(NamedTuple):
    """A request and its reply, or a whole WebSocket. `sent` and `received` hold JSON bodies, events or messages."""

    route: str
    status: int
    sent: list
    received: list


class Tap(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = None
        self.connections = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def lead_to(self, address):
        """Returns the base URL for clients."""
        host, port = address.split(":")
        self.target = (host, int(port))
        return f"http://127.0.0.1:{self.server_address[1]}/v1"

    def exchanges(self):
        """In order within a connection only."""
        return [exchange for up, down in self.connections for exchange in read(BytesIO(up), BytesIO(down))]

    def turn(self, words):
        """The first request for a response whose input has these words, with the exchange that carried it."""
        turns = [(body, one) for one in self.exchanges() if one.route.endswith("/responses") for body in one.sent]
        return next(turn for turn in turns if words in json.dumps(turn[0].get("input")))


class Relay(BaseRequestHandler):
    def handle(self):
        up, down = bytearray(), bytearray()
        self.server.connections.append((up, down))
        with socket.create_connection(self.server.target) as bridge:
            replies = threading.Thread(target=pump, args=(bridge, self.request, down), daemon=True)
            replies.start()
            pump(self.request, bridge, up)
            replies.join()


def pump(source, sink, record):
    with suppress(OSError):
        while data := source.recv(65536):
            record += data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def read(up, down):
    while (request := up.readline().decode()) and (reply := down.readline()):
        method, target, _ = request.split()
        route, status = f"{method} {target.partition('?')[0]}", int(reply.split()[1])
        if method == "HEAD":
            # Claude Code starts with such a request, and the reply has no body to check.
            parse_headers(up)
            parse_headers(down)
            continue
        sent, received = content(up), content(down)
        if status == 101:
            sent, received = messages(up, Side.SERVER), messages(down, Side.CLIENT)
        yield Exchange(route, status, sent, received)


def content(stream):
    headers = parse_headers(stream)
    body = stream.read(int(headers.get("content-length", 0)))
    if headers["transfer-encoding"] == "chunked":
        while size := int(stream.readline().strip() or "0", 16):
            body += stream.read(size + 2)[:size]
        stream.readline()
    if headers.get_content_type() == "multipart/form-data":
        return []
    if headers.get_content_type() != "text/event-stream":
        return [json.loads(body)] if body else []
    # A client that leaves may cut the last line short.
    data = [line.removeprefix(b"data: ") for line in body.split(b"\n")[:-1] if line.startswith(b"data:")]
    return [json.loads(event) for event in data if event != b"[DONE]"]


def messages(stream, reader):
    protocol = Protocol(reader, max_size=None)
    protocol.receive_data(stream.read())
    assert protocol.parser_exc is None
    found = []
    fragments = bytearray()
    for frame in protocol.events_received():
        if frame.opcode not in [Opcode.TEXT, Opcode.CONT]:
            continue
        fragments += frame.data
        if frame.fin:
            found.append(json.loads(fragments))
            fragments.clear()
    return found
