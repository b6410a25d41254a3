"""The reason for a rebuild is the true one. Its remedy keeps the thread when it is applied, or there is none."""

import re
import uuid

from playwright.sync_api import expect

from .parts import fact, shows

PROMPT = "You sell tea, and you answer briefly. It is 9:00."


def explanation(page, reply):
    """Returns the reason and the remedy that the page gives for a rebuilt turn."""
    assert reply.headers["x-bridge-thread"] == "rebuilt"
    page.evaluate("id => location.hash = id", reply.headers["x-request-id"])
    expect(fact(page, "Request")).to_have_text(reply.headers["x-request-id"])
    remedy = re.search("To keep the thread: (.*)", page.locator("#decisions").inner_text())
    return fact(page, "Reason").inner_text(), remedy and remedy[1]


def third_turn(chat, change, model, has_chat_id):
    """Holds two exchanges, and asks a third question with `change` made to the history."""
    name = uuid.uuid4().hex
    options = {"model": model, "system": PROMPT, "extra_headers": {"x-bridge-chat": name} if has_chat_id else {}}
    texts = [f"One {name}", f"First {name}", "A passage.\nTwo", f"Second {name}", "Three"]
    chat(texts[:1], texts[1], **options)
    chat(texts[:3], texts[3], **options)
    match change:
        case "first reply":
            texts[1] = "Edited"
        case "last reply":
            texts[3] = "Edited"
        case "context":
            texts[2] = "Two"
        case "time":
            options["system"] = PROMPT.replace("9:00", "9:01")
        case "oldest":
            del texts[:2]
        case "oldest and last question":
            texts[:3] = ["Edited"]
    return chat(texts, "Third", **options)


def test_it_says_why_a_thread_was_continued_or_rebuilt(page, ask):
    first = ask("One", ["a"])
    for thread, reason in [("continued", "has heard this history"), ("rebuilt", "already gone on")]:
        shows(page, ask("Two", ["b"], previous_response_id=first.id))
        expect(fact(page, "Thread")).to_have_text(thread)
        expect(page.locator("#decisions")).to_contain_text(re.compile(f"Thread {thread}: .*{reason}"))


def test_an_edit_is_called_one_and_has_no_remedy(page, chat):
    for change, model, has_chat_id, reason in [
        ("first reply", "support", True, "edited"),
        ("first reply", "tolerant", True, "edited"),
        ("first reply", "support", False, "unknown_reply"),
        ("last reply", "support", True, "edited"),
        ("last reply", "support", False, "edited"),
        ("oldest and last question", "support", True, "edited"),
    ]:
        assert explanation(page, third_turn(chat, change, model, has_chat_id)) == (reason, None), change
        decisions = page.locator("#decisions").inner_text()
        assert "was edited or removed" in decisions and ("Without a chat id" in decisions) != has_chat_id


def test_an_edit_after_a_common_greeting_is_not_blamed_on_the_greeting(page, chat):
    for _ in range(2):
        chat(["Hi"], "Hello")
    reason, remedy = explanation(page, chat(["Hi", "Hello", "One"], "First"))
    assert (reason, "send x-bridge-chat" in remedy) == ("shared_history", True)
    assert explanation(page, chat(["Hi", "Hello", "One", "Edited", "Two"], "Second")) == ("unknown_reply", None)

    chat(["Hi"], "Hello", extra_headers={"x-bridge-chat": "chat-17"})
    reply = chat(["Hi", "Hello", "One"], "First", extra_headers={"x-bridge-chat": "chat-17"})
    assert reply.headers["x-bridge-thread"] == "continued"


def test_doing_what_a_remedy_says_keeps_the_thread(page, chat):
    for change, model, has_chat_id, reason in [
        ("time", "support", False, "instructions_changed"),
        ("time", "exact", False, "instructions_changed"),
        ("time", "exact", True, "instructions_changed"),
        ("context", "exact", True, "context_dropped"),
        ("oldest", "support", True, "shortened"),
        ("oldest", "exact", True, "shortened"),
    ]:
        shown_reason, remedy = explanation(page, third_turn(chat, change, model, has_chat_id))
        assert shown_reason == reason
        # It advises nothing that holds already.
        assert ("send x-bridge-chat" in remedy) != has_chat_id, remedy
        assert model == "exact" or "exact" not in remedy
        if 'remove history = "exact"' in remedy:
            model = "support"
        if 'set history = "tolerant"' in remedy:
            model = "tolerant"
        assert third_turn(chat, change, model, has_chat_id=True).headers["x-bridge-thread"] == "continued", remedy


def test_a_side_request_that_is_detached_leaves_the_thread_to_its_chat(page, chat):
    def turn_after_a_title(question, headers):
        chat([question], "First")
        chat([question, "First", "Give this a title"], "Tea", extra_headers=headers)
        return chat([question, "First", "Two"], "Second")

    reason, remedy = explanation(page, turn_after_a_title("One", {}))
    assert reason == "branched"
    header = re.search(r"(x-bridge-\w+): (\w+)", remedy)
    assert turn_after_a_title("Another", {header[1]: header[2]}).headers["x-bridge-thread"] == "continued"


def test_an_id_is_advised_only_where_the_api_has_one(page, chat, client, vendor):
    chat(["One"], "First", system=PROMPT)
    assert explanation(page, chat(["One", "First", "Two"], "Safe", system="Judge this.")) == ("side_request", None)

    vendor.script += [["First"], ["Second"], ["Second"]]
    first = client.responses.create(model="support", input="Another", instructions=PROMPT)
    history = [{"role": "user", "content": "Another"}, *first.output, {"role": "user", "content": "Two"}]
    second = {"model": "support", "instructions": "Judge this."}
    _, remedy = explanation(page, client.responses.with_raw_response.create(input=history, **second))
    assert "continue with previous_response_id" in remedy
    by_id = client.responses.with_raw_response.create(input="Two", previous_response_id=first.id, **second)
    assert by_id.headers["x-bridge-thread"] == "continued"
