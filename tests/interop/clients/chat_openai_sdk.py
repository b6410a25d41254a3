"""The mode is the method to call: `create`, `stream` or `parse`."""

import json

from openai import OpenAI, pydantic_function_tool
from openai.lib.streaming.chat import ChatCompletionStreamState
from pydantic import BaseModel
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order


class Order(BaseModel):
    order_id: str


class Answer(BaseModel):
    text: str


completions = OpenAI().chat.completions
tools = [pydantic_function_tool(Order, name="get_order")]


def complete(**request):
    if "parse" in MODE:
        return completions.parse(**request, response_format=Answer)
    if "stream" in MODE:
        with completions.stream(**request) as stream:
            return stream.get_final_completion()
    if not STREAMED:
        return completions.create(**request)
    state = ChatCompletionStreamState()
    for chunk in completions.create(**request, stream=True):
        state.handle_chunk(chunk)
    return state.get_final_completion()


messages = [{"role": "system", "content": INSTRUCTIONS}]
for question in QUESTIONS:
    messages.append({"role": "user", "content": question})
    while True:
        message = complete(model="plain", messages=messages, tools=tools).choices[0].message
        # Applications send the SDK's own object back, with every field that the SDK added to it.
        messages.append(message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = get_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    print(message.parsed.text if "parse" in MODE else message.content)
