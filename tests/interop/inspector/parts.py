"""Finds the parts of the page."""

from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

GET_ORDER = {
    "type": "function",
    "name": "get_order",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
}


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def side(page, whose):
    return page.locator("#events .pair > :first-child" if whose == "vendor" else "#events .pair > :last-child")


def open_events(page):
    page.get_by_text("Each event of both sides").click()


def shows(page, response):
    expect(fact(page, "Response")).to_have_text(response.id)
    expect(fact(page, "Outcome")).to_have_text("completed")


def search(page, text):
    """Returns once the bridge has answered this search."""
    with page.expect_response(lambda reply: parse_qs(urlsplit(reply.url).query).get("search", [""]) == [text]):
        page.get_by_label("Search by text or id").fill(text)


def follow(page):
    page.get_by_role("link", name="Follow the latest").click()


def take_refusals(complaints):
    """Chromium logs every 401."""
    refusals = [complaint for complaint in complaints if "status of 401" in complaint]
    complaints[:] = [complaint for complaint in complaints if complaint not in refusals]
    return len(refusals)
