"""An agent on the bare SDK. Its paths have cards for 1.0, for 0.3, and for 1.0 without streams."""

import json
import os
from base64 import b64encode
from collections import defaultdict

import httpx
import shop
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from starlette.applications import Starlette


class Executor(AgentExecutor):
    def __init__(self):
        self.histories = defaultdict(list)

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        history = self.histories[context.context_id]
        if context.current_task:
            [call] = history[-1]["tool_calls"]
            is_approved = context.get_user_input() == "yes"
            history.append(result(call, shop.refund(**arguments(call)) if is_approved else "The user declined."))
        else:
            history.append({"role": "user", "content": [as_content(part) for part in context.message.parts]})

        while calls := await ask_model(history, updater):
            [call] = calls
            if call["function"]["name"] == "refund":
                question = Part(text=f"Shall I refund {arguments(call)['order_id']}?")
                return await updater.requires_input(updater.new_agent_message([question]))
            history.append(result(call, shop.get_stock(**arguments(call))))
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def ask_model(history, updater):
    """Streams the reply as one artifact, and returns its calls."""
    text = ""
    calls = []
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    async with (
        httpx.AsyncClient(timeout=None) as client,
        client.stream("POST", url, json={"messages": history, "stream": True}) as reply,
    ):
        reply.raise_for_status()
        async for line in reply.aiter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else []:
                calls += choice["delta"].get("tool_calls", [])
                if piece := choice["delta"].get("content"):
                    await updater.add_artifact([Part(text=piece)], f"reply-{len(history)}", append=bool(text))
                    text += piece
    history.append({"role": "assistant", "content": text, "tool_calls": calls})
    return calls


def as_content(part):
    if part.HasField("text"):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{b64encode(part.raw).decode()}"}}


def arguments(call):
    return json.loads(call["function"]["arguments"])


def result(call, text):
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


def routes(path, version, streams):
    interface = AgentInterface(
        url=f"http://127.0.0.1:{shop.PORT}{path}/rpc", protocol_binding="JSONRPC", protocol_version=version
    )
    card = AgentCard(name="shop", supported_interfaces=[interface], capabilities=AgentCapabilities(streaming=streams))
    handler = DefaultRequestHandler(agent_executor=Executor(), task_store=InMemoryTaskStore(), agent_card=card)
    return [
        *create_agent_card_routes(card, card_url=f"{path}/.well-known/agent-card.json"),
        *create_jsonrpc_routes(handler, f"{path}/rpc", enable_v0_3_compat=version == "0.3"),
    ]


shop.serve(Starlette(routes=[*routes("", "1.0", True), *routes("/old", "0.3", True), *routes("/plain", "1.0", False)]))
