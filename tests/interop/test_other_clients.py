"""Azure's clients, embeddings, and OpenAI's SDK inside a web page in Chromium."""

import functools
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from chat_vendor import ANSWER
from langchain_openai import OpenAIEmbeddings
from openai import AzureOpenAI, BadRequestError, OpenAI
from program import serving

KEY = "sk-client-key-of-the-test"
IN_PAGE = """async ([baseURL, apiKey]) => {
    const { default: OpenAI } = await import("/index.mjs");
    const client = new OpenAI({ baseURL, apiKey, dangerouslyAllowBrowser: true, maxRetries: 0 });
    try {
        const { data, response } = await client.responses.create({ model: "m", input: "Hi", stream: true }).withResponse();
        let text = "";
        for await (const event of data) text += event.delta ?? "";
        const refusal = await client.responses.create({ model: "nobody", input: "Hi" }).catch((error) => error);
        return [text, response.headers.get("x-bridge-model"), refusal.code, refusal.requestID.slice(0, 4)];
    } catch (error) {
        return error.constructor.name;
    }
}"""


@pytest.fixture
def site():
    """The port of a server that has the files of OpenAI's SDK for JavaScript."""
    files = functools.partial(SimpleHTTPRequestHandler, directory=f"{os.environ['INTEROP_TOOLS']}/node_modules/openai")
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def endpoint(other, site, tmp_path):
    config = tmp_path / "bridge.toml"
    config.write_text(f"""
        cors_origins = ["http://127.0.0.1:{site}"]
        backends.other = {{ kind = "chat", base_url = "{other.url}" }}
        models.m = {{ backend = "other", target = "theirs" }}
    """)
    with serving("serve", "--config", config, BRIDGE_API_KEY=KEY, BRIDGE_STORE="memory:") as address:
        yield f"http://{address}"


def test_azures_client_needs_only_the_endpoint_and_the_key(endpoint):
    with AzureOpenAI(azure_endpoint=endpoint, api_key=KEY, api_version="2025-04-01-preview") as client:
        completion = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
        assert completion.choices[0].message.content == ANSWER
        response = client.responses.create(model="m", input="Hi")
        assert client.responses.retrieve(response.id).output_text == ANSWER
        assert client.embeddings.create(model="m", input=["abc"]).data[0].embedding == [3, 0.5]
        assert [model.id for model in client.models.list()] == ["m"]


def test_the_sdk_gets_vectors_from_a_server_that_ignores_base64(endpoint, other):
    with OpenAI(base_url=f"{endpoint}/v1", api_key=KEY) as client:
        vectors = [entry.embedding for entry in client.embeddings.create(model="m", input=["a", "bc"]).data]
    assert vectors == [[1, 0.5], [2, 0.5]]
    assert other.requests == [{"model": "theirs", "input": ["a", "bc"], "encoding_format": "base64"}]


def test_langchain_is_told_to_send_text_in_place_of_openais_tokens(endpoint, other, monkeypatch):
    # LiteLLM's package has the tokenizer's file, which tiktoken would download.
    litellm = Path(find_spec("litellm").origin).parent
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(litellm / "litellm_core_utils/tokenizers"))
    settings = {"model": "m", "base_url": f"{endpoint}/v1", "api_key": KEY}
    with pytest.raises(BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**settings).embed_query("abc")
    assert other.requests == []
    assert OpenAIEmbeddings(**settings, check_embedding_ctx_length=False).embed_query("abc") == [3, 0.5]


def test_a_listed_page_can_use_the_sdk_and_another_cannot(browser, endpoint, other, site):
    page = browser.new_page()
    page.goto(f"http://localhost:{site}/")
    assert page.evaluate(IN_PAGE, [f"{endpoint}/v1", KEY]) == "APIConnectionError"
    assert other.requests == []
    page.goto(f"http://127.0.0.1:{site}/")
    assert page.evaluate(IN_PAGE, [f"{endpoint}/v1", KEY]) == [ANSWER, "m", "model_not_found", "req_"]


def test_the_sdk_gets_three_choices_whole_and_streamed(endpoint):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "n": 3}
    with OpenAI(base_url=f"{endpoint}/v1", api_key=KEY) as client:
        whole = client.chat.completions.create(**request)
        with client.chat.completions.stream(**request) as stream:
            streamed = stream.get_final_completion()
    for completion in whole, streamed:
        choices = [(choice.index, choice.message.content, choice.finish_reason) for choice in completion.choices]
        assert choices == [(index, ANSWER, "stop") for index in range(3)]
