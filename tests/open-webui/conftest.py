from contextlib import ExitStack

import pytest
from chat_page import ChatPage
from playwright.sync_api import expect
from program import serving
from vendor import KEY
from webui import serving_open_webui

pytest_plugins = ["stand_ins"]
expect.set_options(timeout=60_000)


@pytest.fixture
def start(browser, closed_url, vendor, tap, tmp_path):
    """Starts a bridge with `arguments` and Open WebUI with `settings`, and opens its page."""
    with ExitStack() as running:

        def start(*arguments, **settings):
            account = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url}
            address = running.enter_context(serving("serve", "--store", "memory:", *arguments, **account))
            settings["OPENAI_API_BASE_URL"] = tap.lead_to(address)
            # Its documents have a base URL of their own, whose default is OpenAI's.
            settings["RAG_OPENAI_API_BASE_URL"] = settings["OPENAI_API_BASE_URL"]
            url = running.enter_context(serving_open_webui(tmp_path, closed_url, settings))
            context = running.enter_context(browser.new_context(locale="en-US"))
            context.set_default_timeout(60_000)
            page = context.new_page()
            running.callback(page.screenshot, path=tmp_path / "page.png")
            return ChatPage(page, url)

        yield start
