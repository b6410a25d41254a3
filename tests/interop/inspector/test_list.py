"""Searching and grouping the list."""

import json

from playwright.sync_api import expect
from vendor import KEY

from .parts import fact, search, take_refusals


def test_rows_have_excerpts_and_can_be_searched_and_grouped(page, ask):
    kettle = ask("About the kettle", ["a"])
    ask("About the toaster", ["b"])
    ask("And its lid?", ["Twist it."], previous_response_id=kettle.id)
    excerpts = page.locator("#turns q")
    expect(excerpts).to_have_text(["And its lid?", "About the toaster", "About the kettle"])
    page.get_by_label("Group by conversation").check()
    expect(excerpts).to_have_text(["And its lid?", "About the kettle", "About the toaster"])
    expect(page.locator("#turns h3").first).to_have_text(f"default · {kettle.conversation.id}")
    for words, found in [("twist", ["And its lid?"]), (kettle.id, ["And its lid?", "About the kettle"]), ("oven", [])]:
        search(page, words)
        expect(excerpts).to_have_text(found)


def test_words_of_an_earlier_message_are_found_however_the_client_escaped_them(page, client):
    earlier = [{"role": "user", "content": '訂單: say "hi"\nin C:\\temp'}, {"role": "assistant", "content": "No."}]
    body = json.dumps({"model": "spare", "messages": [*earlier, {"role": "user", "content": "Why?"}]})
    page.request.post(f"{client.base_url}chat/completions", data=body.encode())
    expect(page.locator("#question")).to_have_text("Why?")
    expect(page.locator("#from_client pre")).to_contain_text("訂單")
    for words in ["訂單", 'say "hi" in', "C:\\temp"]:
        search(page, words)
        expect(page.locator("#turns samp")).to_contain_text([words])


def test_a_chat_is_found_by_its_id_in_any_header_even_if_its_content_is_not_kept(page, chat):
    chats = {"x-bridge-chat": "chat-17", "X-OpenWebUI-Chat-Id": "9f1c-webui", "x-claude-code-session-id": "77ab-claude"}
    for header, name in chats.items():
        chat(["Hello"], "a", store=False, extra_headers={header: name})
    for name in chats.values():
        search(page, name)
        expect(page.locator("#turns samp")).to_have_text([name])
        expect(fact(page, "Chat")).to_have_text(name)


def test_two_tenants_with_one_chat_id_are_two_groups(page, visit, config, complaints):
    tenants = '[tenants]\nshop.api_key_env = "SHOP"\nbank.api_key_env = "BANK"'
    config.write_text(f"{config.read_text()}\n{tenants}")
    keys = {"KEY": KEY, "SHOP": "key-of-shop", "BANK": "key-of-bank", "BRIDGE_INSPECTOR_KEY": "key-of-inspector"}
    client = visit("serve", "--inspect", "--config", config, "--store", "memory:", **keys)
    for tenant in ["shop", "bank", "shop"]:
        of_tenant = client.with_options(api_key=f"key-of-{tenant}", default_headers={"x-bridge-chat": "chat-17"})
        of_tenant.responses.create(model="spare", input=f"At the {tenant}")
    page.get_by_label("The inspector's key").fill("key-of-inspector")
    page.keyboard.press("Enter")
    page.get_by_label("Group by conversation").check()
    expect(page.locator("#turns :is(h3, q)")).to_have_text(
        ["shop · Chat chat-17", "At the shop", "At the shop", "bank · Chat chat-17", "At the bank"]
    )
    assert take_refusals(complaints) == 1
