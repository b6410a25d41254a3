"""A client that sends its whole history with every turn, as agents and chat applications do."""

from . import bodies
from .bodies import Json
from .client import Client, Reply, has_call, has_text
from .process import Failure


class Agent:
    def __init__(self, client: Client, tools: int = 40) -> None:
        self._client = client
        body: Json = bodies.request("text", tools=tools) | {"input": []}
        if client.through_chat:
            body = bodies.as_chat(body)
        self._field = "messages" if client.through_chat else "input"
        # Each item is encoded once, so that a long history is quick to send.
        self._items = [bodies.encode(item) for item in body.pop(self._field)]
        self._rest = bodies.encode(body)
        self._size = len(self._rest)
        self._has_sent = False

    def bring(self, size: int) -> None:
        """Adds tool rounds that the subject has not seen, until a request has `size` bytes."""
        while self._size < size:
            self.add(*bodies.tool_round())

    def grow(self, size: int) -> None:
        """Runs tool rounds through the subject, until a request has `size` bytes."""
        while self._size < size:
            self.add(bodies.chinese_question("call"))
            reply = self._turn().body
            if not has_call(reply):
                raise Failure(f"the reply has no call: {str(reply)[:2000]}")
            if self._client.through_chat:
                self.add(bodies.tool_result(reply["choices"][0]["message"]["tool_calls"][0]["id"]))
            else:
                self.add(bodies.tool_result(reply["output"][0]["call_id"]))
            self._turn()

    def ask(self) -> Reply:
        self.add(bodies.chinese_question("text"))
        reply = self._turn()
        if not has_text(reply.body):
            raise Failure(f"the reply is wrong: {str(reply.body)[:2000]}")
        return reply

    def add(self, *items: Json) -> None:
        for item in items:
            self._keep(bodies.as_message(item) if self._client.through_chat else item)

    def body(self) -> bytes:
        return b'{"%s":[%s],%s' % (self._field.encode(), b",".join(self._items), self._rest[1:])

    def _keep(self, item: Json) -> None:
        self._items.append(bodies.encode(item))
        self._size += len(self._items[-1])

    def _turn(self) -> Reply:
        reply = self._client.encoded_turn(self.body())
        # Only the bridge has this header.
        if self._has_sent and reply.thread not in (None, "continued"):
            raise Failure(f"the thread was {reply.thread}, not continued")
        self._has_sent = True
        for item in reply.body.get("output") or [reply.body["choices"][0]["message"]]:
            self._keep(item)
        return reply
