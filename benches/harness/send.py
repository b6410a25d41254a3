"""Sends one turn from a file: `python -m harness.send PORT FILE`."""

import sys
from pathlib import Path

from .client import Client

client = Client(int(sys.argv[1]))
client.call("POST", "/v1/responses", Path(sys.argv[2]).read_bytes())
