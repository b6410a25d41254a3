import shutil
import socket
from contextlib import ExitStack

import pytest
from chat_page import ChatPage
from playwright.sync_api import expect, sync_playwright
from program import serving
from tap import Tap
from vendor import KEY, Vendor
from webui import serving_open_webui


@pytest.fixture(scope="session")
def closed_url():
    """A loopback port that refuses connections. It stands in for every host that Open WebUI or Chromium would call."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(scope="session")
def browser(closed_url):
    options = {"executable_path": shutil.which("chromium"), "proxy": {"server": closed_url, "bypass": "127.0.0.1"}}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        expect.set_options(timeout=60_000)
        yield browser


@pytest.fixture
def vendor():
    with Vendor() as vendor:
        yield vendor
        vendor.shutdown()


@pytest.fixture
def tap():
    with Tap() as tap:
        yield tap
        tap.shutdown()


@pytest.fixture
def start(browser, closed_url, vendor, tap, tmp_path):
    """Starts a bridge with `arguments` and Open WebUI with `settings`, and opens its page."""
    with ExitStack() as running:

        def start(*arguments, **settings):
            account = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url}
            address = running.enter_context(serving("serve", "--store", "memory:", *arguments, **account))
            settings["OPENAI_API_BASE_URL"] = tap.lead_to(address)
            url = running.enter_context(serving_open_webui(tmp_path, closed_url, settings))
            context = running.enter_context(browser.new_context(locale="en-US"))
            context.set_default_timeout(60_000)
            page = context.new_page()
            running.callback(page.screenshot, path=tmp_path / "page.png")
            return ChatPage(page, url)

        yield start
