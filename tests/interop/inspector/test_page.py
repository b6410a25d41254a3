"""The page itself: the demo, its state, and the keyboard. INSPECTOR_SCREENSHOT names a file for the README's picture."""

import json
import os
import re
import threading

from playwright.sync_api import expect
from vendor import STALL

from .parts import GET_ORDER, fact, follow, open_events, search, shows, side


def test_the_demo_box_runs_the_tool_loop(page, visit):
    visit("demo")
    turns = page.locator("#turns a")
    expect(turns).to_have_count(2)
    page.get_by_role("button", name="Run the tool loop").click()
    expect(page.locator("#demo-answer")).to_contain_text("A1024 has shipped")
    expect(turns).to_have_text([re.compile(f"demo · completed.*{thread}") for thread in ["continued", "new"] * 2])
    expect(page.locator("#to_vendor")).to_contain_text("Execution result for tool get_order")

    turns.nth(1).click()
    expect(page.locator("#decisions")).to_contain_text("restored key: orderId → order_id")
    if path := os.environ.get("INSPECTOR_SCREENSHOT"):
        page.set_viewport_size({"width": 1280, "height": 800})
        page.screenshot(path=path)


def test_a_running_stream_appears_and_grows_without_a_reload(page, ask):
    expect(page.get_by_role("status")).to_contain_text("No turns yet")
    expect(page.locator("#demo")).to_be_hidden()
    with ask("Where?", ["On its way", STALL], stream=True):
        expect(page.locator("#turns a")).to_contain_text(["running"])
        expect(page.locator("#answer")).to_have_text("On its way")
        open_events(page)
        expect(side(page, "vendor")).to_contain_text(["On its way"])
        expect(side(page, "bridge")).to_contain_text(["On its way"])
        expect(page.locator("#caveat")).to_be_hidden()
        delta = page.locator("#events details", has_text="response.output_text.delta")
        delta.locator("summary").click()
    expect(page.locator("#answer")).to_contain_text("It broke off here")
    expect(page.locator("#turns a")).not_to_contain_text(["running"])
    # Later polls neither repeat a note nor close it.
    expect(delta.locator("pre")).to_be_visible()


def test_a_turn_that_is_being_read_stays_until_the_reader_moves_on(page, ask):
    first = ask("One", ["a"])
    shows(page, first)
    page.locator("#from_client pre").click()
    page.locator("#turns a").focus()
    second = ask("Two", ["b"])
    expect(page.locator("#turns a")).to_have_count(2)
    expect(page.locator("#turns a").last).to_be_focused()
    shows(page, first)
    follow(page)
    shows(page, second)


def test_a_running_turn_stays_current_during_a_search(page, ask):
    goes_on = threading.Event()
    with ask("Where?", ["On its", goes_on, " way"], stream=True) as stream:
        page.locator("#turns a").click()
        expect(fact(page, "Outcome")).to_have_text("running")
        search(page, "no such words")
        expect(page.get_by_role("status")).to_have_text("No recent request has this text.")
        goes_on.set()
        shows(page, list(stream)[-1].response)
    expect(page.locator("#answer")).to_have_text("On its way")


def test_a_search_finds_words_that_arrive_after_it_was_typed(page, ask):
    goes_on = threading.Event()
    with ask("Where?", ["On its", goes_on, " way", STALL], stream=True):
        search(page, "its way")
        expect(page.get_by_role("status")).to_have_text("No recent request has this text.")
        goes_on.set()
        expect(page.locator("#turns samp")).to_have_text(["On its way"])


def test_an_address_opens_a_turn_by_any_id_that_a_client_got(page, ask, chat):
    address = page.url
    response = ask("One", ["a"])
    completion = chat(["Two"], "b")
    ask("Three", ["c"])
    for name, answer in [
        (response.id, "a"),
        (completion.parse().id, "b"),
        (response.conversation.id, "a"),
        (completion.headers["x-request-id"], "b"),
    ]:
        page.goto(f"{address}#{name}")
        expect(page.locator("#answer")).to_have_text(answer)
        expect(page.get_by_role("status")).to_be_hidden()
    page.goto(f"{address}#resp_forgotten")
    expect(page.get_by_role("status")).to_have_text("No recent request has the id in this address.")
    expect(page.locator("#turn")).to_be_hidden()


def test_a_turn_that_leaves_the_list_stays_for_its_reader_and_says_so(page, ask, client):
    first = ask("One", ["a"])
    shows(page, first)
    page.locator("#answer").click()
    for _ in range(50):
        client.responses.create(model="spare", input="Another")
    expect(page.get_by_role("status")).to_contain_text("This turn has left the list")
    shows(page, first)


def test_one_key_leads_from_a_row_to_its_turn(page, ask):
    responses = [ask(question, ["a"]) for question in ["One", "Two", "Three"]]
    rows, turn = page.locator("#turns a"), page.locator("#turn")
    expect(rows).to_have_count(3)
    page.keyboard.press("/")
    expect(page.get_by_label("Search by text or id")).to_be_focused()
    for key, row, response in [("Tab", 0, responses[2]), ("Enter", 1, responses[1])]:
        page.keyboard.press("ArrowDown")
        shows(page, response)
        page.keyboard.press(key)
        expect(turn).to_be_focused()
        page.keyboard.press("Escape")
        expect(rows.nth(row)).to_be_focused()


def test_the_keyboard_keeps_a_turn_and_the_next_one_starts_at_its_top(page, ask):
    first = list(ask("One", ["word "] * 200, stream=True))[-1].response
    shows(page, first)
    page.locator("#streams").evaluate("streams => streams.open = true")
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
    follow(page)
    shows(page, second)
    assert page.locator("#turn").evaluate("turn => turn.scrollTop") == 0


def test_a_long_body_is_laid_out_only_where_it_is_in_view(page, ask):
    """Laid out as one paragraph, this body took half a minute."""
    question = '訂單"' * 90_000
    shows(page, ask(question, model="spare"))
    assert json.loads(page.locator("#from_client pre").text_content())["input"] == question
    assert page.locator("#question .message p").text_content().startswith(question[:100_000])
    laid_out = """() => {
        const texts = document.createTreeWalker(document.getElementById("turn"), NodeFilter.SHOW_TEXT);
        let characters = 0;
        while (texts.nextNode()) {
            const probe = texts.currentNode.parentElement.appendChild(document.createElement("span"));
            if (probe.checkVisibility({ contentVisibilityAuto: true })) characters += texts.currentNode.length;
            probe.remove();
        }
        return characters;
    }"""
    assert page.evaluate(laid_out) < 60_000


def test_a_phone_needs_no_sideways_scrolling(page, ask):
    page.set_viewport_size({"width": 360, "height": 740})
    shows(page, ask("x" * 500, ["y" * 500], tools=[GET_ORDER]))
    assert page.evaluate("[...document.querySelectorAll('html, main')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_an_outage_shows_wherever_the_page_is_scrolled_to(page, ask, bridges, complaints):
    page.set_viewport_size({"width": 360, "height": 740})
    shows(page, list(ask("One", ["word "] * 100, stream=True))[-1].response)
    open_events(page)
    side(page, "bridge").last.scroll_into_view_if_needed()
    bridges.close()
    expect(page.get_by_role("status")).to_have_text("The bridge does not answer.")
    expect(page.get_by_role("status")).to_be_in_viewport()
    page.close()
    complaints.clear()
