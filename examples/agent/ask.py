"""Asks the agent two questions through the OpenAI SDK. The agent runs one tool itself, and this program runs the other."""

import json

from openai import OpenAI
from openai.types.responses import FunctionToolParam, ResponseInputParam

client = OpenAI(base_url="http://127.0.0.1:8080/v1", api_key="unused")
get_order: FunctionToolParam = {
    "type": "function",
    "name": "get_order",
    "description": "Finds an order.",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
    "strict": False,
}

response = client.responses.create(model="shop", input="When are you open?", tools=[get_order])
print(response.output_text)

response = client.responses.create(model="shop", previous_response_id=response.id, input="Where is order A1024?")
while calls := [item for item in response.output if item.type == "function_call"]:
    results: ResponseInputParam = []
    for call in calls:
        order_id = json.loads(call.arguments)["order_id"]
        results.append({"type": "function_call_output", "call_id": call.call_id, "output": f"{order_id} has shipped."})
    response = client.responses.create(model="shop", previous_response_id=response.id, input=results)
print(response.output_text)
