"""A small agent of one's own, served over AG-UI. It needs no account, since a few rules stand in for its model.

    pip install -r requirements.txt
    python agent.py

To use a real model, set AGENT_MODEL to a name that Pydantic AI knows.
"""

import json
import os
import re
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter


async def follow_rules(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """Looks up an order if the user names one and the client has the tool, and otherwise the opening hours."""
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        yield f"Here is what I found: {last.content}"
        return
    question = str(last.content) if isinstance(last, UserPromptPart) else ""
    order = re.search(r"\b[A-Z]\d+\b", question)
    if order and any(tool.name == "get_order" for tool in info.function_tools):
        yield {0: DeltaToolCall("get_order", json.dumps({"order_id": order[0]}))}
    else:
        yield {0: DeltaToolCall("opening_hours", "{}")}


agent = Agent(os.environ.get("AGENT_MODEL") or FunctionModel(stream_function=follow_rules))
app = FastAPI()


@agent.tool_plain
def opening_hours() -> str:
    """Says when the shop is open."""
    return "We are open from nine to five."


@app.post("/agent")
async def run(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=agent)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=8000)
