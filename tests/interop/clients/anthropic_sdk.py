"""The mode is the way to call the SDK: `create`, `stream`, `parse` or `tool_runner`."""

from anthropic import Anthropic, beta_tool
from pydantic import BaseModel
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order


class Answer(BaseModel):
    text: str


client = Anthropic()
tool = beta_tool(get_order)
settings = {"model": "plain", "max_tokens": 1024, "system": INSTRUCTIONS}


def complete(messages):
    request = {**settings, "messages": messages, "tools": [tool.to_dict()]}
    if "parse" in MODE:
        return client.messages.parse(**request, output_format=Answer)
    if "stream" in MODE:
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()
    return client.messages.create(**request)


def run_by_hand(messages):
    while True:
        message = complete(messages)
        messages.append({"role": "assistant", "content": message.content})
        if message.stop_reason != "tool_use":
            return message.parsed_output.text if "parse" in MODE else message.content[0].text
        call = message.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": get_order(**call.input)}
        messages.append({"role": "user", "content": [result]})


def run_with_runner(messages):
    runner = client.beta.messages.tool_runner(**settings, messages=list(messages), tools=[tool], stream=STREAMED)
    for reply in runner:
        message = reply.get_final_message() if STREAMED else reply
        messages.append({"role": "assistant", "content": message.content})
        if results := runner.generate_tool_call_response():
            messages.append(results)
    return message.content[0].text


history = []
for question in QUESTIONS:
    history.append({"role": "user", "content": question})
    print(run_with_runner(history) if "tool_runner" in MODE else run_by_hand(history))
