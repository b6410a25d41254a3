"""The tools that each agent has of its own. A test reads in `ran.log` which of them ran."""

import os
from pathlib import Path

import uvicorn

PORT = int(os.environ["AGENT_PORT"])


def get_stock(item: str) -> str:
    """Says how many of an item are in stock."""
    note(f"get_stock {item}")
    return f"17 of {item} on the shelf"


def refund(order_id: str) -> str:
    """Pays an order back."""
    note(f"refund {order_id}")
    return f"paid back {order_id}"


def note(line):
    with Path("ran.log").open("a") as log:
        print(line, file=log)


def serve(app):
    uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
