import json

import litellm
from shop import INSTRUCTIONS, QUESTIONS, STREAMED, get_order

# Otherwise it prints a link when it finds no price for the model.
litellm.suppress_debug_info = True

schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "get_order", "parameters": schema}}]


def complete(**request):
    if not STREAMED:
        return litellm.completion(**request)
    chunks = list(litellm.completion(**request, stream=True))
    return litellm.stream_chunk_builder(chunks)


messages = [{"role": "system", "content": INSTRUCTIONS}]
for question in QUESTIONS:
    messages.append({"role": "user", "content": question})
    while True:
        message = complete(model="openai/plain", messages=messages, tools=tools).choices[0].message
        messages.append(message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = get_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    print(message.content)
