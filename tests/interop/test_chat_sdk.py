"""What the OpenAI SDK for Python reads from Chat Completions besides text and calls."""

import openai
import pytest
from program import serving
from pydantic import ValidationError
from story import ANSWERS, QUESTION
from vendor import CHATBOT, CHATBOT_NAME, KEY, NAMES

from schema import check_exchange

REQUEST = {"model": "plain", "messages": [{"role": "user", "content": QUESTION}]}
ARRIVAL = "".join(ANSWERS[0])
SOURCES = {"returns.pdf": "https://files.invalid/returns", "shipping.pdf": "https://files.invalid/shipping"}


def plain(client):
    return client.chat.completions.create(**REQUEST)


def streamed(client):
    with client.chat.completions.stream(**REQUEST, stream_options={"include_usage": True}) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize("ask", [plain, streamed])
def test_citations_are_annotations_of_the_message(vendor, client, ask):
    citations = [{"filename": name, "file": url} for name, url in SOURCES.items()]
    vendor.script += [[*ANSWERS[0], {"citations": citations}]]
    message = ask(client).choices[0].message
    assert message.content == ARRIVAL
    assert {note.url_citation.title: note.url_citation.url for note in message.annotations} == SOURCES


@pytest.mark.parametrize("ask", [plain, streamed])
def test_usage_is_there_and_says_that_it_is_an_estimate(vendor, client, ask):
    vendor.script += [ANSWERS[0]]
    usage = ask(client).usage
    assert usage.prompt_tokens > 0
    assert usage.completion_tokens > 0
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert usage.estimated is True


@pytest.mark.parametrize("stream", [False, True])
def test_a_header_marks_estimated_usage(vendor, client, stream):
    vendor.script += [ANSWERS[0]]
    reply = client.chat.completions.with_raw_response.create(**REQUEST, stream=stream)
    reply.http_response.read()
    assert reply.headers["x-bridge-usage"] == "estimated"


def test_a_stored_completion_is_retrieved_and_deleted(vendor, client):
    vendor.script += [ANSWERS[0]]
    created = client.chat.completions.create(**REQUEST, store=True, metadata={"desk": "7"})
    assert created.choices[0].message.content == ARRIVAL
    assert client.chat.completions.retrieve(created.id) == created

    deleted = client.chat.completions.delete(created.id)
    assert (deleted.id, deleted.deleted) == (created.id, True)
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.retrieve(created.id)


def test_a_completion_is_not_stored_unless_asked(vendor, client):
    vendor.script += [ANSWERS[0]]
    created = plain(client)
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.retrieve(created.id)


@pytest.mark.parametrize(
    ("variables", "names"),
    [({}, list(NAMES.values())), ({"MAIAGENT_CHATBOT_ID": CHATBOT}, [CHATBOT_NAME])],
    ids=["account", "one_chatbot"],
)
def test_without_a_file_a_chatbot_is_listed_and_reached_by_its_name(vendor, tap, variables, names):
    vendor.script += [ANSWERS[0]]
    account = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url, **variables}
    with (
        serving("serve", "--store", "memory:", **account) as address,
        openai.OpenAI(base_url=tap.lead_to(address), api_key="unused") as client,
    ):
        assert [model.id for model in client.models.list()] == names
        assert client.models.retrieve(CHATBOT_NAME).id == CHATBOT_NAME
        completion = client.chat.completions.create(model=CHATBOT_NAME, messages=REQUEST["messages"])
    assert completion.choices[0].message.content == ARRIVAL


# A stream has the role, two pieces of text, the finish reason and the usage.
@pytest.mark.parametrize(("ask", "count"), [(plain, 1), (streamed, 5)])
def test_the_check_fails_when_any_body_or_chunk_is_damaged(vendor, tap, client, ask, count):
    vendor.script += [ANSWERS[0]]
    ask(client)
    [exchange] = tap.exchanges()
    assert len(exchange.received) == count

    for position in range(count):
        [exchange] = tap.exchanges()
        del exchange.received[position]["choices"]
        with pytest.raises(ValidationError, match="Field required"):
            check_exchange(exchange)
