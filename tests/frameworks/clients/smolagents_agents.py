"""Arguments: the name of an agent class, then tasks that it works on in one session."""

import json
import os
import sys

import smolagents


@smolagents.tool
def get_order(order_id: str) -> str:
    """Looks up an order.

    Args:
        order_id: The number of the order.
    """
    return f"{order_id} has shipped"


kind, *tasks = sys.argv[1:]
model = smolagents.OpenAIModel("maiagent", client_kwargs={"default_headers": json.loads(os.environ["HEADERS"])})
agent = getattr(smolagents, kind)(tools=[get_order], model=model)
for task in tasks:
    print("answer:", agent.run(task, reset=False))
