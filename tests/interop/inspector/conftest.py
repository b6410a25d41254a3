import shutil
from contextlib import ExitStack

import pytest
from openai import OpenAI
from playwright.sync_api import expect, sync_playwright
from program import serving
from vendor import CHATBOT, KEY

from .order_tools import OrderTools

REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (event) => console.error(event.violatedDirective))"
# The page's only timer is the pause between its polls, and the tests would spend most of their time in it.
POLL_OFTEN = "{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, Math.min(ms, 80)) }"


@pytest.fixture(scope="package")
def context(closed_url):
    """The tests share it, since each bridge is another origin. Its proxy is a closed port, so it cannot call home."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    options = {"executable_path": chromium, "proxy": {"server": closed_url, "bypass": "127.0.0.1"}}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        expect.set_options(timeout=15_000)
        context = browser.new_context(viewport={"width": 1280, "height": 860}, locale="en-GB")
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.add_init_script(REPORT_VIOLATIONS)
        context.add_init_script(POLL_OFTEN)
        # Without this tab the window would close after each test, and opening one is slow.
        context.new_page()
        yield context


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
def page(context, bridges, complaints):
    """It depends on `bridges` so as to close first, before a poll can fail."""
    with context.new_page() as page:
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
def orders():
    with OrderTools() as orders:
        yield orders
        orders.shutdown()


@pytest.fixture
def config(vendor, other, orders, tmp_path):
    at_maiagent = f'backend = "mai", target = "{CHATBOT}"'
    config = tmp_path / "bridge.toml"
    config.write_text(f"""
        default_model = "support"
        [backends]
        mai = {{ kind = "maiagent", base_url = "{vendor.url}", api_key_env = "KEY" }}
        local = {{ kind = "chat", base_url = "{other.url}/v1" }}
        [mcp_servers]
        orders = {{ url = "{orders.url}", require_approval = ["refund"] }}
        [models]
        support = {{ {at_maiagent} }}
        exact = {{ {at_maiagent}, history = "exact" }}
        tolerant = {{ {at_maiagent}, history = "tolerant" }}
        prompted = {{ {at_maiagent}, tools = "prompt" }}
        agent = {{ {at_maiagent}, mcp_servers = ["orders"] }}
        backed = {{ {at_maiagent}, fallbacks = ["spare"] }}
        spare = {{ backend = "local", target = "small" }}
    """)
    return config


@pytest.fixture
def client(visit, config):
    return visit("serve", "--inspect", "--config", config, "--store", "memory:", KEY=KEY)


@pytest.fixture
def ask(client, vendor):
    """Runs a turn that the vendor answers with `replies`."""

    def ask(text, *replies, **request):
        vendor.script += replies
        return client.responses.create(**{"model": "support", "input": text, **request})

    return ask


@pytest.fixture
def chat(client, vendor):
    """Runs a turn of Chat Completions, and returns its raw response. Texts are the user's and the model's in turn."""

    def chat(texts, reply, system=None, **request):
        vendor.script.append([reply])
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": ["user", "assistant"][nth % 2], "content": text} for nth, text in enumerate(texts)]
        return client.chat.completions.with_raw_response.create(**{"model": "support", "messages": messages, **request})

    return chat
