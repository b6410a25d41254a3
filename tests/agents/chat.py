"""A conversation with an agent, continued in each of the ways that a client has."""

import json

GET_ORDER = {
    "name": "get_order",
    "description": "Finds an order.",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
}


class ById:
    """Streams from the Responses API, and continues by `previous_response_id`."""

    def __init__(self, client, instructions=None, tools=(), model="agent"):
        self.client = client
        self.model = model
        self.instructions = instructions
        self.tools = tools
        self.last_id = None

    def say(self, words):
        return self.send([{"role": "user", "content": words}])

    def give(self, *results):
        answers = zip(self.call_ids, results, strict=True)
        return self.send([{"type": "function_call_output", "call_id": id, "output": text} for id, text in answers])

    def send(self, items):
        reply = self.client.responses.with_raw_response.create(
            model=self.model,
            input=items,
            instructions=self.instructions,
            tools=[{"type": "function", **tool} for tool in self.tools],
            previous_response_id=self.last_id,
            stream=True,
        )
        events = list(reply.parse())
        assert events[-1].type == "response.completed", events[-1]
        self.response = events[-1].response
        self.last_id = self.response.id
        self.thread = reply.headers["x-bridge-thread"]
        calls = [item for item in self.response.output if item.type == "function_call"]
        self.call_ids = [call.call_id for call in calls]
        self.calls = [(call.name, json.loads(call.arguments)) for call in calls]
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert text == self.response.output_text
        return text.strip()


class Replayed:
    """Sends its whole history to Chat Completions, which stores no content, and takes plain replies."""

    def __init__(self, client, instructions=None, tools=(), model="agent"):
        self.client = client
        self.model = model
        self.instructions = instructions
        self.tools = tools
        self.messages = []

    def say(self, words):
        return self.send([{"role": "user", "content": words}])

    def give(self, *results):
        answers = zip(self.call_ids, results, strict=True)
        return self.send([{"role": "tool", "tool_call_id": id, "content": text} for id, text in answers])

    def send(self, messages):
        self.messages += messages
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        reply = self.client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=system + self.messages,
            tools=[{"type": "function", "function": tool} for tool in self.tools],
        )
        message = reply.parse().choices[0].message
        self.messages.append(message)
        self.thread = reply.headers["x-bridge-thread"]
        self.call_ids = [call.id for call in message.tool_calls or []]
        self.calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        return (message.content or "").strip()
