"""A tool loop with the official OpenAI SDK. Only `base_url` points at the bridge.

Start `responses-bridge demo`, then:

    pip install openai
    python tool_loop.py [--stream] [--continue-by previous_response_id|conversation|replay]
"""

import argparse
import json
import os
from typing import Any

from openai import OpenAI
from openai.types.responses import FunctionToolParam, Response

client = OpenAI(
    base_url=os.environ.get("BRIDGE_URL", "http://127.0.0.1:8080/v1"),
    api_key=os.environ.get("BRIDGE_API_KEY", "unused"),
)
MODEL = os.environ.get("BRIDGE_MODEL", "demo")

GET_ORDER: FunctionToolParam = {
    "type": "function",
    "name": "get_order",
    "description": "Look up an order's shipping status.",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"order_id": {"type": "string"}},
        "required": ["order_id"],
        "additionalProperties": False,
    },
}


def get_order(order_id: str) -> dict[str, str]:
    return {"order_id": order_id, "status": "shipped", "arrives": "Friday"}


def ask(stream: bool, **request: Any) -> Response:
    if not stream:
        response: Response = client.responses.create(model=MODEL, **request)
        print(response.output_text, end="")
        return response
    with client.responses.stream(model=MODEL, **request) as events:
        for event in events:
            if event.type == "response.output_text.delta":
                print(event.delta, end="", flush=True)
        return events.get_final_response()


def main(stream: bool, continue_by: str) -> None:
    history: list[Any] = [{"role": "user", "content": "When will order A1024 arrive?"}]
    response = ask(stream, input=history, tools=[GET_ORDER])

    while calls := [item for item in response.output if item.type == "function_call"]:
        outputs = []
        for call in calls:
            print(f"[{call.name} {call.arguments}]")
            result = get_order(**json.loads(call.arguments))
            outputs.append({"type": "function_call_output", "call_id": call.call_id, "output": json.dumps(result)})

        # By id, the bridge remembers the tools. A replay brings everything again.
        if continue_by == "replay":
            history += [*response.output, *outputs]
            response = ask(stream, input=history, tools=[GET_ORDER], store=False)
        elif continue_by == "conversation" and response.conversation:
            response = ask(stream, input=outputs, conversation=response.conversation.id)
        else:
            response = ask(stream, input=outputs, previous_response_id=response.id)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--stream", action="store_true")
    ways = ["previous_response_id", "conversation", "replay"]
    parser.add_argument("--continue-by", choices=ways, default=ways[0])
    main(**vars(parser.parse_args()))
