"""Reads a reply of either API as plainly as possible. It shares no code with the bridge's decoders."""

import json
import re
from dataclasses import dataclass, field

CHAT_ENDINGS = {"length": "max_output_tokens", "content_filter": "content_filter", "error": "failed"}


@dataclass
class Reading:
    ending: str = "completed"
    # The type of each item, with its phase if it has one.
    order: list = field(default_factory=list)
    text: list = field(default_factory=list)
    reasoning: list = field(default_factory=list)
    # Each call's name and arguments.
    calls: list = field(default_factory=list)
    # Input, cached, output, reasoning and total tokens.
    usage: tuple | None = None


def read(api, status, body=None, events=None):
    if status != 200 or any(part.get("error") or part.get("type") == "error" for part in events or [body]):
        return Reading(ending="failed")
    if body and "choices" not in body and "output" not in body:
        return Reading(ending="failed")
    if api == "chat":
        return read_completion(body or join_chunks(events))
    return read_response(body or last_response(events))


def last_response(events):
    return next(event["response"] for event in reversed(events) if "response" in event)


def read_response(response):
    reading = Reading(ending=response.get("status") or "completed", usage=usage(response, "input", "output"))
    if reading.ending == "incomplete":
        reading.ending = response["incomplete_details"]["reason"]
    for item in response["output"]:
        kind = item["type"]
        if kind == "message":
            text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            if not text:
                continue
            reading.text.append(text)
        elif kind == "reasoning":
            parts = item.get("content") or item.get("summary") or []
            texts = [part["text"] for part in parts if part["text"]]
            if not texts and not item.get("encrypted_content"):
                continue
            reading.reasoning += texts
        elif kind == "function_call":
            reading.calls.append((item["name"], arguments(item["arguments"])))
        elif kind == "custom_tool_call":
            reading.calls.append((item["name"], item["input"]))
        elif kind == "tool_search_call" and item["execution"] == "client":
            reading.calls.append(("tool_search", item["arguments"]))
        reading.order.append(f"{kind}/{item['phase']}" if item.get("phase") else kind)
    return reading


def join_chunks(chunks):
    message = {"content": "", "reasoning": "", "refusal": ""}
    calls = {}
    completion = {"choices": [{"message": message, "finish_reason": None}]}
    for chunk in chunks:
        completion["usage"] = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or completion.get("usage")
        for choice in chunk.get("choices") or []:
            delta = choice.get("delta") or {}
            text, reasoning = texts_of(delta)
            message["content"] += text
            message["reasoning"] += reasoning
            message["refusal"] += delta.get("refusal") or ""
            for position, call in enumerate(delta.get("tool_calls") or []):
                joined = calls.setdefault(call.get("index", position), {"name": "", "arguments": ""})
                for name in joined:
                    joined[name] += (call.get("function") or {}).get(name) or ""
            if choice.get("finish_reason"):
                completion["choices"][0]["finish_reason"] = choice["finish_reason"]
    message["tool_calls"] = [{"function": function} for function in calls.values()]
    return completion


def texts_of(message):
    """Returns the answer and the reasoning in a message or a delta."""
    content = message.get("content") or ""
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    # Snowflake sends only the details.
    reasoning = reasoning or "".join(detail.get("text") or "" for detail in message.get("reasoning_details") or [])
    if isinstance(content, str):
        return content, reasoning
    # Mistral sends a list of parts.
    thoughts = [inner for part in content if part["type"] == "thinking" for inner in part["thinking"]]
    return "".join(part.get("text", "") for part in content), "".join(part["text"] for part in thoughts)


def read_completion(completion):
    choice = completion["choices"][0]
    ending = CHAT_ENDINGS.get(choice.get("finish_reason"), "completed")
    reading = Reading(ending=ending, usage=usage(completion, "prompt", "completion"))
    text, reasoning = texts_of(choice["message"])
    text += choice["message"].get("refusal") or ""
    if tagged := re.fullmatch(r"\s*<think>(.*?)</think>\s*(.*)", text, re.DOTALL):
        reasoning, text = reasoning + tagged[1], tagged[2]
    if reasoning.strip():
        reading.order.append("reasoning")
        reading.reasoning.append(reasoning)
    if text:
        reading.order.append("message")
        reading.text.append(text)
    for call in choice["message"].get("tool_calls") or []:
        reading.order.append("function_call")
        reading.calls.append((call["function"]["name"], arguments(call["function"].get("arguments"))))
    return reading


def arguments(text):
    return json.loads(text or "{}") if isinstance(text, str | None) else text


def usage(reply, input_name, output_name):
    counts = reply.get("usage")
    if not counts:
        return None
    taken = counts.get(f"{input_name}_tokens", 0)
    made = counts.get(f"{output_name}_tokens", 0)
    cached = (counts.get(f"{input_name}_tokens_details") or {}).get("cached_tokens")
    cached = cached or counts.get("num_cached_tokens") or counts.get("cached_tokens") or 0
    reasoning = (counts.get(f"{output_name}_tokens_details") or {}).get("reasoning_tokens")
    reasoning = reasoning or counts.get("reasoning_tokens") or 0
    return taken, cached, made, reasoning, counts.get("total_tokens", taken + made)
