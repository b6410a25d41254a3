"""As much of a WebSocket client as one turn needs."""

import socket
import struct

from . import bodies
from .bodies import Json
from .process import Failure


def after_one_turn(port: int, body: Json) -> socket.socket:
    """Opens a connection, runs a turn on it, and leaves it open."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    headers = {
        "host": f"127.0.0.1:{port}",
        "authorization": f"Bearer {bodies.KEY}",
        "connection": "upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": "A" * 22 + "==",
    }
    lines = ["GET /v1/responses HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    connection.sendall("\r\n".join(lines).encode())
    _read_until(connection, b"\r\n\r\n")
    message = bodies.encode(body | {"type": "response.create"})
    # One text frame with a 64-bit length, and a mask of zeros.
    connection.sendall(struct.pack(">BBQI", 0x81, 0xFF, len(message), 0) + message)
    _read_until(connection, b"response.completed")
    return connection


def _read_until(connection: socket.socket, expected: bytes) -> None:
    received = b""
    while expected not in received:
        more = connection.recv(1 << 16)
        received += more
        if not more or b'"type":"error"' in received:
            raise Failure(f"a WebSocket has failed: {received[-600:]!r}")
