"""What the Python programs share. Each takes a mode, such as `replay+unstored`, and `plain` or `streamed`."""

import sys

MODE = sys.argv[1].split("+")
STREAMED = sys.argv[2] == "streamed"
STORE = {"store": False} if "unstored" in MODE else {}
INSTRUCTIONS = "Be brief."
QUESTIONS = ["Where is order A1024?", "Can I return it?"]


def get_order(order_id: str) -> str:
    """Look up an order's shipping status."""
    return f"{order_id} has shipped"
