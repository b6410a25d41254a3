"""The page at /inspect, in Chromium. INSPECTOR_SCREENSHOT names a file for the README's picture."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from openai import BadRequestError, OpenAI
from playwright.sync_api import expect, sync_playwright
from program import serving
from vendor import CHATBOT, KEY, STALL, call

GET_ORDER = {
    "type": "function",
    "name": "get_order",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
}
MARKUP = "</pre><img src=x onerror=alert(1)><b>bold</b>&amp;"
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (event) => console.error(event.violatedDirective))"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        expect.set_options(timeout=15_000)
        yield browser


@pytest.fixture
def complaints():
    """What the browser objected to. A test that provokes something takes it out."""
    complaints = []
    yield complaints
    assert complaints == []


@pytest.fixture
def bridges():
    with ExitStack() as bridges:
        yield bridges


@pytest.fixture
def page(browser, bridges, complaints):
    """It depends on `bridges` so as to close first, before a poll can fail."""
    with browser.new_context(viewport={"width": 1280, "height": 860}, locale="en-GB") as context:
        page = context.new_page()
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", lambda message: message.type in ["error", "warning"] and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        yield page


@pytest.fixture
def visit(page, bridges, complaints):
    """Starts a bridge, opens its inspector, and returns a client of it."""

    def visit(*arguments, **variables):
        origin = f"http://{bridges.enter_context(serving(*arguments, **variables))}/"
        page.on("request", lambda request: request.url.startswith(origin) or complaints.append(request.url))
        assert "default-src 'none'" in page.goto(f"{origin}inspect").headers["content-security-policy"]
        client = OpenAI(base_url=f"{origin}v1", api_key=variables.get("BRIDGE_API_KEY", "unused"), max_retries=0)
        return bridges.enter_context(client)

    return visit


@pytest.fixture
def ask(visit, vendor):
    """Runs a turn that the vendor answers with `replies`."""
    maiagent = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_CHATBOT_ID": CHATBOT, "MAIAGENT_BASE_URL": vendor.url}
    client = visit("serve", "--inspect", "--store", "memory:", **maiagent)

    def ask(text, *replies, **request):
        vendor.script += replies
        return client.responses.create(**{"model": "support", "input": text, **request})

    return ask


def fact(page, name):
    return page.locator(f"#facts dt:text-is('{name}') + dd")


def side(page, whose):
    return page.locator("#events .pair > :first-child" if whose == "vendor" else "#events .pair > :last-child")


def shows(page, response):
    expect(fact(page, "Response")).to_have_text(response.id)
    expect(fact(page, "Outcome")).to_have_text("completed")


def take_refusals(complaints):
    """Chromium logs every 401."""
    refusals = [complaint for complaint in complaints if "status of 401" in complaint]
    complaints[:] = [complaint for complaint in complaints if complaint not in refusals]
    return len(refusals)


def test_the_demo_box_runs_the_tool_loop(page, visit):
    visit("demo")
    turns = page.locator("#turns a")
    expect(turns).to_have_count(2)
    page.get_by_role("button", name="Run the tool loop").click()
    expect(page.locator("#answer")).to_contain_text("A1024 has shipped")
    expect(turns).to_have_text([re.compile(f"demo · completed.*{thread}") for thread in ["continued", "new"] * 2])
    expect(page.locator("#to_vendor")).to_contain_text("Execution result for tool get_order")

    turns.nth(1).click()
    expect(page.locator("#decisions")).to_contain_text("restored key: orderId → order_id")
    if path := os.environ.get("INSPECTOR_SCREENSHOT"):
        page.set_viewport_size({"width": 1360, "height": 924})
        page.screenshot(path=path)


def test_a_running_stream_appears_and_grows_without_a_reload(page, ask):
    expect(page.get_by_role("status")).to_contain_text("No turns yet")
    expect(page.locator("#demo")).to_be_hidden()
    with ask("Where?", ["On its way", STALL], stream=True):
        expect(page.locator("#turns a")).to_contain_text(["running"])
        expect(side(page, "vendor")).to_contain_text(["On its way"])
        expect(side(page, "bridge")).to_contain_text(["On its way"])
        expect(page.locator("#caveat")).to_be_hidden()
        delta = page.locator("#events details", has_text="response.output_text.delta")
        delta.locator("summary").click()
    expect(fact(page, "Outcome")).to_be_visible()
    expect(page.locator("#turns a")).not_to_contain_text(["running"])
    # Later polls neither repeat a note nor close it.
    expect(delta.locator("pre")).to_be_visible()


def test_a_turn_shows_each_hop_and_each_decision(page, ask):
    replies = [["No call."], [call("get_order", order_id="A1024")]]
    events = list(ask("Where is it?", *replies, tools=[GET_ORDER], tool_choice="required", stream=True))
    shows(page, events[-1].response)

    expect(page.locator("#from_client pre")).to_contain_text('"input": "Where is it?"')
    expect(page.locator("#to_vendor pre")).to_contain_text(['"clientTools": [', "It called no tool"])
    expect(side(page, "vendor")).to_contain_text(["No call."])
    expect(side(page, "vendor")).to_contain_text(['"orderId": "A1024"'])
    expect(side(page, "bridge").locator("summary")).to_contain_text(
        ["response.created", "response.function_call_arguments.done", "response.completed"]
    )
    for words in ["get_order: direct", "New thread", "Correction 1 for tool_choice", "orderId → order_id"]:
        expect(page.locator("#decisions")).to_contain_text(words, use_inner_text=True)
    expect(fact(page, "Corrections")).to_have_text("1")

    times = [float(time.removesuffix(" ms")) for time in side(page, "bridge").locator("time").all_inner_texts()]
    assert times == sorted(times) and times[-1] > 0
    for name in ["First token", "Duration"]:
        expect(fact(page, name)).to_have_text(re.compile(r"^\d+\.\d ms$"))


def test_it_says_why_a_thread_was_continued_or_rebuilt(page, ask):
    first = ask("One", ["a"])
    for thread, reason in [("continued", "has heard this history"), ("rebuilt", "already gone on")]:
        shows(page, ask("Two", ["b"], previous_response_id=first.id))
        expect(fact(page, "Thread")).to_have_text(thread)
        expect(page.locator("#decisions")).to_contain_text(re.compile(f"Thread {thread}: .*{reason}"))


def test_a_turn_that_is_being_read_stays_until_the_reader_moves_on(page, ask):
    first = ask("One", ["a"])
    shows(page, first)
    page.locator("#from_client pre").click()
    page.locator("#turns a").focus()
    second = ask("Two", ["b"])
    expect(page.locator("#turns a")).to_have_count(2)
    expect(page.locator("#turns a").last).to_be_focused()
    shows(page, first)
    page.get_by_role("link", name="Follow the latest").click()
    shows(page, second)


def test_a_link_to_a_forgotten_turn_says_so(page, ask):
    shows(page, ask("One", ["a"]))
    page.goto(f"{page.url}#req_forgotten")
    expect(page.get_by_role("status")).to_contain_text("no longer among the latest")
    expect(page.locator("#turn")).to_be_hidden()


def test_markup_stays_text(page, ask):
    def reply(message):
        return [f"vendor {MARKUP}", call(message["client_tools"][0]["name"], order_id=MARKUP)]

    shows(page, ask(f"user {MARKUP}", reply, model=MARKUP, tools=[GET_ORDER | {"name": f"tool {MARKUP}"}]))
    for part, who in [("from_client", "user"), ("to_vendor", "user"), ("decisions", "tool"), ("events", "vendor")]:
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
    with page.expect_response(re.compile("/inspect/turns/")) as loaded:
        shows(page, ask("private", reply, tools=[GET_ORDER], store=False))
    expect(page.locator("#caveat")).to_contain_text("store: false")
    expect(page.locator("#response")).to_contain_text("200 OK")
    assert "private" not in page.content() + page.request.get(loaded.value.url).text()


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
    expect(page.locator("#answer")).to_contain_text("shipped")
    expect(page.locator("#turns a")).to_contain_text(["completed", "completed", "401", "completed", "completed"])
    assert "key-of" not in page.url + page.content() + page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert take_refusals(complaints) == 4


def test_a_phone_needs_no_sideways_scrolling(page, ask):
    page.set_viewport_size({"width": 360, "height": 740})
    shows(page, ask("x" * 500, ["y" * 500], tools=[GET_ORDER]))
    assert page.evaluate("[...document.querySelectorAll('html, main')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_a_refusal_shows_the_message_and_the_field_that_the_client_got(page, ask):
    with pytest.raises(BadRequestError) as refusal:
        ask("hi", max_output_tokens="ten")
    expect(fact(page, "Field")).to_have_text("max_output_tokens")
    expect(page.locator("#response")).to_contain_text(refusal.value.body["message"].replace('"', '\\"'))
    expect(page.locator("#caveat")).to_have_text("The client got one body, with the status 400.")


def test_rows_have_excerpts_and_can_be_searched_and_grouped(page, ask):
    kettle = ask("About the kettle", ["a"])
    ask("About the toaster", ["b"])
    ask("And its lid?", ["Twist it."], previous_response_id=kettle.id)
    excerpts = page.locator("#turns q")
    expect(excerpts).to_have_text(["And its lid?", "About the toaster", "About the kettle"])
    page.get_by_label("Group by conversation").check()
    expect(excerpts).to_have_text(["And its lid?", "About the kettle", "About the toaster"])
    expect(page.locator("#turns h3").first).to_have_text(kettle.conversation.id)
    for search, found in [("twist", ["And its lid?"]), (kettle.id, ["And its lid?", "About the kettle"]), ("oven", [])]:
        page.get_by_label("Search by text or id").fill(search)
        expect(excerpts).to_have_text(found)


def test_a_request_that_is_copied_as_curl_runs_again_as_it_was(page, ask, vendor):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    question = "It's $(not) `run` \\ 訂單 " + "x" * 204_000
    shows(page, ask(question, ["a"], ["b"]))
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(["bash"], input=command.encode(), env={"PATH": os.environ["PATH"]}, check=True, capture_output=True)
    assert [messages[0]["content"] for messages in vendor.conversations.values()] == [question] * 2


def test_the_keyboard_keeps_a_turn_and_the_next_one_starts_at_its_top(page, ask):
    first = list(ask("One", ["word "] * 1000, stream=True))[-1].response
    shows(page, first)
    expect(side(page, "bridge").last).to_contain_text("response.completed")
    page.locator("#turns a").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    page.wait_for_function("() => document.getElementById('turn').scrollTop > 1000")
    second = list(ask("Two", ["word "] * 200, stream=True))[-1].response
    expect(page.locator("#turns a")).to_have_count(2)
    shows(page, first)
    page.wait_for_function(
        "() => { const turn = document.getElementById('turn'); return turn.scrollTop + turn.clientHeight >= turn.scrollHeight - 1 }"
    )
    page.get_by_role("link", name="Follow the latest").click()
    shows(page, second)
    assert page.locator("#turn").evaluate("turn => turn.scrollTop") == 0


def test_an_outage_shows_wherever_the_page_is_scrolled_to(page, ask, bridges, complaints):
    page.set_viewport_size({"width": 360, "height": 740})
    shows(page, list(ask("One", ["word "] * 100, stream=True))[-1].response)
    side(page, "bridge").last.scroll_into_view_if_needed()
    bridges.close()
    expect(page.get_by_role("status")).to_have_text("The bridge does not answer.")
    expect(page.get_by_role("status")).to_be_in_viewport()
    page.close()
    complaints.clear()
