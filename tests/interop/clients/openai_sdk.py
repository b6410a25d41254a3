import json
import time

from openai import OpenAI
from shop import INSTRUCTIONS, MODE, QUESTIONS, STORE, STREAMED, get_order

client = OpenAI()
schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
tools = [{"type": "function", "name": "get_order", "parameters": schema}]
options = {"model": "plain", "instructions": INSTRUCTIONS, "tools": tools, **STORE}
if "conversation" in MODE:
    options["conversation"] = client.conversations.create().id
if "background" in MODE:
    options["background"] = True
socket = client.responses.connect().enter() if "websocket" in MODE else None


def respond(**request):
    if socket:
        socket.response.create(**request)
        for event in socket:
            if event.type == "error":
                raise RuntimeError(event.error.message)
            if event.type == "response.completed":
                return event.response
    if STREAMED:
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()
    response = client.responses.create(**request)
    while response.status in ["queued", "in_progress"]:
        time.sleep(0.05)
        response = client.responses.retrieve(response.id)
    if response.error:
        raise RuntimeError(response.error.message)
    return response


history = []
for question in QUESTIONS:
    if history and "compact" in MODE:
        history = client.responses.compact(model="plain", instructions=INSTRUCTIONS, input=history).output
    news = [{"role": "user", "content": question}]
    while news:
        response = respond(input=history + news, **options)
        if "previous_response_id" in MODE:
            options["previous_response_id"] = response.id
        elif "conversation" not in MODE:
            history += news + response.output
        news = [
            {"type": "function_call_output", "call_id": item.call_id, "output": get_order(**json.loads(item.arguments))}
            for item in response.output
            if item.type == "function_call"
        ]
    print(response.output_text)
if socket:
    socket.close()
