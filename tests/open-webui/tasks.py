"""Beside a chat, Open WebUI asks for a title, tags and follow-up questions. It calls these requests tasks."""

import json

TITLE = "Order status"
TASK_ANSWER = json.dumps({"title": TITLE, "tags": ["orders"], "follow_ups": []})


def is_task(message):
    """The text that it puts around a question with sources has the same heading, but quotes no history."""
    return "### Task:" in message["content"] and "<chat_history>" in message["content"]


def replying(*replies):
    """A vendor's script that answers tasks whenever they come, and the chat with `replies` in order."""
    remaining = iter(replies)
    return lambda message: [TASK_ANSWER] if is_task(message) else next(remaining)


def chats(vendor):
    """The texts of each vendor conversation that a task did not open."""
    conversations = [messages for messages in vendor.conversations.values() if not is_task(messages[0])]
    return [[message["content"] for message in messages] for messages in conversations]
