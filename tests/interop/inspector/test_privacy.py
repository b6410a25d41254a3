"""Who may read the page, and what it must never show or run."""

import re

from playwright.sync_api import expect
from vendor import KEY, STALL, call

from .parts import GET_ORDER, fact, open_events, search, shows, take_refusals

MARKUP = "</pre><img src=x onerror=alert(1)><b>bold</b>&amp;"


def test_markup_stays_text(page, ask):
    def reply(message):
        return [f"vendor {MARKUP}", call(message["client_tools"][0]["name"], order_id=MARKUP)]

    tools = [GET_ORDER | {"name": f"tool {MARKUP}"}]
    headers = {"x-bridge-chat": f"chat {MARKUP}"}
    shows(page, ask(f"user {MARKUP}", reply, model=MARKUP, tools=tools, extra_headers=headers))
    open_events(page)
    page.get_by_label("Group by conversation").check()
    search(page, f"vendor {MARKUP}")
    parts = dict.fromkeys(["question", "from_client", "to_vendor", "turns q"], "user")
    parts |= dict.fromkeys(["answer", "events", "turns samp"], "vendor")
    for part, who in (parts | {"decisions": "tool", "ids": "chat", "turns h3": "chat"}).items():
        expect(page.locator(f"#{part}")).to_contain_text(f"{who} {MARKUP}")
    expect(page.locator("img, b")).to_have_count(0)


def test_the_policy_would_stop_a_script_that_wrote_markup(page, ask, complaints):
    with page.expect_console_message(lambda message: message.text == "require-trusted-types-for"):
        page.evaluate("() => { try { document.body.innerHTML = '<b>bold</b>' } catch {} }")
    expect(page.locator("b")).to_have_count(0)
    page.close()
    complaints.clear()


def test_an_unstored_turn_shows_no_content(page, ask):
    reply = ["private", call("get_order", order_id="private")]
    headers = {"x-bridge-maiagent": '{"metadata": {"name": "private"}}'}
    with page.expect_response(re.compile("/inspect/turns/")) as loaded:
        shows(page, ask("private", reply, tools=[GET_ORDER], store=False, extra_headers=headers))
    expect(page.locator("#caveat")).to_contain_text("store: false")
    expect(page.locator("#response")).to_contain_text("200 OK")
    assert "private" not in page.content() + page.request.get(loaded.value.url).text()


def test_a_key_is_hidden_even_if_it_is_streamed_in_pieces(page, ask):
    headers = {"x-bridge-chat": KEY, "x-bridge-token": "hunter2", "x-api-key": "hunter2", "cookie": "hunter2"}
    with ask(f"Is it {KEY}?", ["It is ", KEY[:4], KEY[4:], STALL], stream=True, extra_headers=headers):
        expect(page.locator("#answer")).to_have_text("It is [hidden]")
    shown = page.content() + page.request.get(f"{page.url}/turns/{fact(page, 'Request').inner_text()}").text()
    assert KEY not in shown and "hunter2" not in shown
    search(page, KEY)
    expect(page.locator("#turns a")).to_have_count(0)


def test_an_erasure_takes_the_open_turn_off_the_page(page, ask, client):
    shows(page, ask("My number is 0912", ["Noted 0912"], user="ann", extra_headers={"x-bridge-chat": "of 0912"}))
    open_events(page)
    client.delete("/end_users/ann", cast_to=object)
    expect(page.locator("#turn")).to_be_hidden()
    assert not re.search("(number is|Noted|of) 0912", page.content())


def test_with_keys_it_asks_for_its_own_and_the_demo_box_for_the_clients(page, visit, complaints):
    visit("demo", BRIDGE_API_KEY="key-of-clients", BRIDGE_INSPECTOR_KEY="key-of-inspector")
    field = page.get_by_label("The inspector's key")
    for wrong in ["key-of-clients", "金鑰"]:
        field.fill(wrong)
        with page.expect_response(re.compile("/inspect/turns")):
            field.press("Enter")
        expect(page.get_by_role("status")).to_have_text("That is not the inspector's key.")
    expect(page.locator("#turns a")).to_have_count(0)
    field.fill("key-of-inspector")
    field.press("Enter")
    expect(page.locator("#turns a")).to_have_count(2)
    expect(field).to_be_hidden()

    run = page.get_by_role("button", name="Run the tool loop")
    run.click()
    page.get_by_label("The clients' key").fill("key-of-clients")
    run.click()
    expect(page.locator("#demo-answer")).to_contain_text("shipped")
    expect(page.locator("#turns a")).to_contain_text(["completed", "completed", "401", "completed", "completed"])
    assert "key-of" not in page.url + page.content() + page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert take_refusals(complaints) == 4


def test_a_key_that_is_entered_during_an_outage_works_once_that_is_over(page, visit, complaints):
    visit("demo", BRIDGE_API_KEY="key-of-clients", BRIDGE_INSPECTOR_KEY="key-of-inspector")
    field = page.get_by_label("The inspector's key")
    field.fill("key-of-inspector")
    page.route("**", lambda route: route.abort())
    field.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The bridge does not answer.")
    page.unroute("**")
    expect(page.locator("#turns a")).to_have_count(2)
    expect(page.get_by_role("status")).to_be_hidden()
    expect(field).to_be_hidden()
    complaints.clear()
