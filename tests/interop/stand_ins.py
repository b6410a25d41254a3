"""The fixtures that the suites of real programs share. Each `conftest.py` loads them as a plugin.

PYTEST_DONT_REWRITE, since a `conftest.py` may import this file first.
"""

import os
import shutil
import socket

import pytest
from chat_vendor import ChatVendor
from tap import Tap
from vendor import Vendor

QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    # Otherwise LiteLLM downloads a price list, and reads any .env file above its own folder.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}

pytest.register_assert_rewrite("story")


@pytest.fixture
def vendor():
    with Vendor() as vendor:
        yield vendor
        vendor.shutdown()
    assert vendor.script == [], "the client did not ask for every scripted reply"


@pytest.fixture
def other():
    with ChatVendor() as other:
        yield other
        other.shutdown()


@pytest.fixture
def tap():
    with Tap() as tap:
        yield tap
        tap.shutdown()


@pytest.fixture(scope="session")
def closed_url():
    """A loopback port that refuses connections. It stands in for every host that a program would call."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture
def offline(closed_url, tmp_path):
    """An environment whose proxy is a closed port, so that a client cannot call home."""
    proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], closed_url) | {"NODE_USE_ENV_PROXY": "1"}
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "NO_PROXY": "127.0.0.1", **proxies, **QUIET}


@pytest.fixture
def browser(closed_url):
    # Only the suites that use a browser install Playwright.
    from playwright.sync_api import sync_playwright

    proxy = {"server": closed_url, "bypass": "127.0.0.1,localhost"}
    options = {"executable_path": shutil.which("chromium"), "proxy": proxy}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser
