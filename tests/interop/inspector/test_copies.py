"""A request that is copied is the one that was sent, or the page says how it differs."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from .parts import fact, shows

QUESTION = "It's $(not) `run` \\ 訂單 " + "x" * 204_000
MESSAGES = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 100}


def copy(page, button):
    page.get_by_role("button", name=button).click()
    expect(page.locator("#copied")).to_contain_text("Copied.")
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"model": "exact", "input": QUESTION}),
        ("/v1/messages?beta=true", {"model": "exact", **MESSAGES}),
        ("/openai/deployments/exact/chat/completions?api-version=2024-10-21", MESSAGES),
    ],
    ids=["Responses", "Messages", "Azure"],
)
def test_a_request_that_is_copied_as_curl_runs_again_as_it_was(page, client, vendor, path, body):
    vendor.script += [["First"], ["Second"]]
    headers = {"x-bridge-chat": "it's $(17)", "x-bridge-maiagent": '{"metadata": {"vip": "yes"}}'}
    page.request.post(str(client.base_url.join(path)), data=body, headers=headers)
    expect(page.locator("#answer")).to_have_text("First")
    command = copy(page, "Copy as curl")
    expect(page.locator("#copied")).to_have_text("Copied.")
    run = subprocess.run(
        ["bash"], input=command.encode(), env={"PATH": os.environ["PATH"]}, check=True, capture_output=True
    )
    assert b"Second" in run.stdout

    [first], [second] = vendor.conversations.values()
    assert first == second and (first["content"], first["metadata"]) == (QUESTION, {"vip": "yes"})
    page.get_by_role("link", name="Follow the latest").click()
    expect(page.locator("#answer")).to_have_text("Second")
    expect(fact(page, "Chat")).to_have_text(headers["x-bridge-chat"])
    expect(fact(page, "Model")).to_have_text("exact")


def test_json_is_copied_as_it_was_written_but_for_what_the_page_names(page, client):
    start = b'{ "model": "spare", "seed": 123456789012345678901, '
    for sent, copied, difference in [
        (b'"input": "\\u8a02"}', '"input": "\\u8a02"}', None),
        (
            b'"tools": [{"type": "mcp", "authorization": "hunter2"}]}',
            '"tools": [{"type": "mcp", "authorization": "[hidden]"}]}',
            "secrets are replaced by [hidden]",
        ),
        (b'"input": "\xff"}', '"input": "\ufffd"}', "bytes that are not UTF-8 are replaced"),
    ]:
        reply = page.request.post(f"{client.base_url}responses", data=start + sent)
        page.evaluate("id => location.hash = id", reply.headers["x-request-id"])
        expect(fact(page, "Request")).to_have_text(reply.headers["x-request-id"])
        assert copy(page, "Copy JSON") == start.decode() + copied
        warning = f" This is not quite the request that was sent. In the body, {difference}." if difference else ""
        expect(page.locator("#copied")).to_have_text(f"Copied.{warning}")


def test_a_copy_says_that_it_is_shortened_and_lacks_its_idempotency_key(page, ask):
    shows(page, ask("word " * 220_000, model="spare", extra_headers={"idempotency-key": "once"}))
    assert json.loads(copy(page, "Copy JSON"))["input"].endswith("…")
    assert "once" not in copy(page, "Copy as curl")
    expect(page.locator("#copied")).to_contain_text(
        "and is shortened. It has no Idempotency-Key, so it runs a new turn."
    )
