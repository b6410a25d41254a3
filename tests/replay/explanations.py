"""The differences between a recording and the bridge's answer that are meant. Each rule checks the whole difference."""

from reading import last_response

CLIENT_CALLS = {"apply_patch_call", "local_shell_call", "shell_call", "computer_call"}


def explain(record, front, aspect, recorded, answered):
    """Returns why the two readings differ in this aspect, or None."""
    endings = (recorded.ending, answered.ending)
    if aspect == "usage" and recorded.usage and answered.usage == with_reasoning_as_output(recorded.usage):
        return "The server counts reasoning only in the total. The bridge adds it to the output, as OpenAI does."
    if aspect == "order" and answered.order == [kind for kind in recorded.order if kind != "compaction"]:
        return "The server's own compaction item is left out, since the bridge sends it the whole history."
    if endings == ("queued", "failed"):
        return "A queued background response has no answer. The bridge never asks for one, so it is a failure."
    if endings == ("complete", "completed"):
        return "The status is spelled `complete`, which the bridge reads as `completed`."
    if endings == ("completed", "failed") and front == "chat" and CLIENT_CALLS & item_types(record):
        return "The model calls a shell or patch tool that Chat Completions cannot offer, so the turn fails."
    return None


def with_reasoning_as_output(usage):
    taken, cached, made, reasoning, total = usage
    return taken, cached, total - taken, reasoning or total - taken - made, total


def item_types(record):
    if record["api"] != "responses":
        return set()
    return {item["type"] for item in (record.get("body") or last_response(record["events"]))["output"]}
