"""What the clients send."""

import json
import uuid
from typing import Any, Literal

Json = dict[str, Any]
# Picks the reply of vendor.lua.
Cue = Literal["call", "text", "burst", "onewrite", "paced", "open"]

MODEL = "bench"
KEY = "sk-bench-5f0c9a7e41d2b8635f0c9a7e41d2b863"
TOOL_NAMES = ("search_orders", "search_products", "search_invoices", "search_tickets", "search_articles")


def request(cue: Cue, unique: str | None = None, tools: int = 5) -> Json:
    """About 2.5 kB with five tools."""
    return {
        "model": MODEL,
        "instructions": "You are the support assistant of an online shop. Use the tools, and answer briefly.",
        "input": [question(cue, unique)],
        "tools": [_tool(nth) for nth in range(tools)],
        "stream": cue not in ("call", "text"),
    }


def chat_request(cue: Cue, unique: str | None = None) -> Json:
    """The same request, written for Chat Completions."""
    body = request(cue, unique)
    [text] = body["input"][0]["content"]
    messages = [{"role": "system", "content": body["instructions"]}, {"role": "user", "content": text["text"]}]
    tools = [{"type": tool.pop("type"), "function": tool} for tool in body["tools"]]
    return {"model": MODEL, "messages": messages, "tools": tools, "stream": body["stream"]}


def question(cue: Cue, unique: str | None = None) -> Json:
    text = f"cue:{cue} Where is the order that I placed in Taipei last week? My reference is {unique or fresh()}."
    # responses-proxy does not read content that is a plain string.
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def history(size: int) -> list[Json]:
    """Tool rounds of four items and about 2 kB each, up to `size` bytes."""
    items: list[Json] = []
    while size > 0:
        call_id, found = f"call_{fresh()}", {"orders": [{"id": fresh(), "status": "shipped"} for _ in range(20)]}
        answer = {"type": "output_text", "text": "I found twenty orders, and all of them have been shipped. " * 6}
        tool_round: list[Json] = [
            question("text"),
            {"type": "function_call", "call_id": call_id, "name": TOOL_NAMES[0], "arguments": '{"query":"Taipei"}'},
            {"type": "function_call_output", "call_id": call_id, "output": json.dumps(found)},
            {"type": "message", "role": "assistant", "content": [answer]},
        ]
        items += tool_round
        size -= len(encode(tool_round))
    return items


def encode(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def fresh() -> str:
    return uuid.uuid4().hex[:16]


def _tool(nth: int) -> Json:
    group, kind = divmod(nth, len(TOOL_NAMES))
    properties = {
        "query": {"type": "string", "description": "Words to look for, in any language."},
        "max_results": {"type": "integer", "description": "How many to return."},
        "sort_by": {"type": "string", "enum": ["newest", "oldest", "relevance"]},
    }
    return {
        "type": "function",
        "name": TOOL_NAMES[kind] + (f"_{group}" if group else ""),
        "description": "Searches the customer's records of this kind, and returns the best matches with their status.",
        "parameters": {"type": "object", "properties": properties, "required": ["query"]},
    }
