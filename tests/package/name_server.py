"""A DNS server that knows one name, and gives 127.0.0.1 for it."""

import os
import struct
import threading
from socketserver import BaseRequestHandler, UDPServer

A, ANSWERED, NO_SUCH_NAME = 1, 0x8180, 0x8183
# Points back at the question's name, then: type A, class IN, no caching, four bytes.
LOOPBACK = struct.pack("!HHHIH4B", 0xC00C, A, 1, 0, 4, 127, 0, 0, 1)


class NameServer(UDPServer):
    def __init__(self, name):
        # resolv.conf cannot name a port, so the address is what keeps two runs apart.
        super().__init__((f"127.83.{os.getpid() >> 8 & 255}.{os.getpid() & 255}", 53), Handler)
        self.name = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        self.answers = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class Handler(BaseRequestHandler):
    def handle(self):
        query, socket = self.request
        end = query.index(0, 12)
        is_known = query[12:end].lower() == self.server.name
        count = int(is_known and struct.unpack_from("!H", query, end + 1) == (A,))
        self.server.answers += count
        header = query[:2] + struct.pack("!5H", ANSWERED if is_known else NO_SUCH_NAME, 1, count, 0, 0)
        socket.sendto(header + query[12 : end + 5] + LOOPBACK * count, self.client_address)
