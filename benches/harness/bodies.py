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


def as_chat(body: Json) -> Json:
    """The same request, written for Chat Completions."""
    messages = [{"role": "system", "content": body["instructions"]}, *map(as_message, body["input"])]
    functions = [{name: value for name, value in tool.items() if name != "type"} for tool in body["tools"]]
    tools = [{"type": "function", "function": function} for function in functions]
    return {"model": body["model"], "messages": messages, "tools": tools, "stream": body["stream"]}


def as_message(item: Json) -> Json:
    if item["type"] == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        call = {"id": item["call_id"], "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    if item["type"] == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    return {"role": item["role"], "content": item["content"][0]["text"]}


def question(cue: Cue, unique: str | None = None) -> Json:
    text = f"cue:{cue} Where is the order that I placed in Taipei last week? My reference is {unique or fresh()}."
    # responses-proxy does not read content that is a plain string.
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def chinese_question(cue: Cue) -> Json:
    text = f"cue:{cue} 請問我上週在台北門市下的訂單現在送到哪裡了？如果還沒出貨，我想改寄到公司。單號是 {fresh()}。"
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def tool_result(call_id: str) -> Json:
    """About 1.6 kB of JSON inside a string, with Chinese text."""
    order = {"item": "凍頂烏龍茶禮盒", "note": "請於下午送達管理室", "status": "shipped", "total": 1280}
    found = {"next": "cue:text", "orders": [{"id": fresh(), **order} for _ in range(10)]}
    return {"type": "function_call_output", "call_id": call_id, "output": json.dumps(found, ensure_ascii=False)}


def tool_round() -> list[Json]:
    """A question, a call, its result and the answer, with ids that no subject has made."""
    call_id = f"call_{fresh()}"
    answer = {"type": "output_text", "text": "我找到十筆訂單，全部都已出貨。\nAll ten orders have been shipped."}
    return [
        chinese_question("call"),
        {"type": "function_call", "call_id": call_id, "name": TOOL_NAMES[0], "arguments": '{"query":"Taipei"}'},
        tool_result(call_id),
        {"type": "message", "role": "assistant", "content": [answer]},
    ]


def encode(body: object) -> bytes:
    """Writes JSON as OpenAI's SDKs do."""
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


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
