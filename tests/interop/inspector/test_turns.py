"""What the page says of each kind of turn."""

import re
import threading

import pytest
from anthropic import Anthropic
from chat_vendor import ANSWER
from openai import APIError, BadRequestError
from playwright.sync_api import expect
from vendor import CUT, STALL, call

from .parts import GET_ORDER, fact, open_events, search, shows, side

QUESTION = "訂單在哪？"
PIECES = ["您的訂", "單 is on its w", "ay 😀\n", 'Say "hi" in C:\\te', "mp"]


@pytest.mark.parametrize("api", ["Responses", "Chat Completions", "Messages"])
def test_a_streamed_answer_reads_as_one_text_and_each_word_of_it_is_found(page, client, vendor, api):
    vendor.script.append(PIECES)
    request = {"model": "support", "messages": [{"role": "user", "content": QUESTION}], "stream": True}
    match api:
        case "Responses":
            response_id = list(client.responses.create(model="support", input=QUESTION, stream=True))[-1].response.id
        case "Chat Completions":
            response_id = list(client.chat.completions.create(**request))[-1].id
        case _:
            with Anthropic(base_url=str(client.base_url), api_key="unused") as anthropic:
                start, *_ = anthropic.messages.create(max_tokens=100, **request)
            response_id = start.message.id
    expect(fact(page, "Outcome")).to_have_text("completed")
    expect(fact(page, "API")).to_have_text(api)
    expect(fact(page, "Response")).to_have_text(response_id)
    assert page.locator("#question p").all_inner_texts() == [QUESTION]
    assert page.locator("#answer p").all_inner_texts() == ["".join(PIECES)]
    # The stand-in vendor escapes all that is not ASCII.
    open_events(page)
    for piece in ["您的訂", "😀"]:
        expect(side(page, "vendor")).to_contain_text([piece])

    for words in ["您的訂單", "ITS WAY", '😀 say "hi"', "C:\\temp", response_id]:
        search(page, words)
        expect(page.locator("#turns samp")).to_contain_text([words], ignore_case=True)


def test_a_turn_shows_each_hop_and_each_decision(page, ask):
    replies = [["No call."], [call("get_order", order_id="A1024")]]
    events = list(ask("Where is it?", *replies, tools=[GET_ORDER], tool_choice="required", stream=True))
    shows(page, events[-1].response)
    open_events(page)

    expect(page.locator("#answer")).to_contain_text(re.compile('Call of get_order.*"order_id": "A1024"'))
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


def test_a_refusal_shows_the_message_and_the_field_that_the_client_got(page, ask):
    with pytest.raises(BadRequestError) as refusal:
        ask("hi", max_output_tokens="ten")
    expect(fact(page, "Field")).to_have_text("max_output_tokens")
    expect(page.locator("#response pre")).to_contain_text(refusal.value.body["message"].replace('"', '\\"'))
    expect(fact(page, "Status")).to_have_text("400")


def test_each_result_stands_beside_its_call_whichever_ends_first(page, ask, orders):
    ids = ["A1", "B2", "C3", "D4"]
    orders.held = {order: threading.Event() for order in ids}
    calls = page.locator("#tools .call")
    with ask(
        "And?", [call("get_order", order_id=order) for order in ids], ["Done."], model="agent", stream=True
    ) as stream:
        for order in reversed(ids):
            orders.held[order].set()
            expect(page.locator("#tools")).to_contain_text(f"{order} has shipped")
        response = list(stream)[-1].response
    shows(page, response)
    for nth, order in enumerate(ids):
        expect(calls.nth(nth).locator("pre")).to_have_text([f'{{"order_id": "{order}"}}', f"{order} has shipped"])
    expect(calls.locator("code")).to_have_text([item.id for item in response.output if item.type == "mcp_call"])


def test_a_call_that_outlasts_its_turn_is_said_to_have_no_result(page, ask, orders):
    orders.held = {"A1": threading.Event()}
    with ask("And?", [call("get_order", order_id="A1")], model="agent", stream=True):
        expect(page.locator("#tools")).to_contain_text("Call of get_order")
    expect(page.locator("#tools .call")).to_contain_text("may have taken effect")
    orders.held["A1"].set()


def test_an_approval_is_shown_when_it_is_asked_for_and_when_it_is_answered(page, ask):
    asking = ask("Refund both", [call("refund", order_id="A1"), call("refund", order_id="B2")], model="agent")
    shows(page, asking)
    first, second = (item.id for item in asking.output if item.type == "mcp_approval_request")
    expect(page.locator("#answer small")).to_have_text(
        [f"Approval needed for orders.refund · {id}" for id in [first, second]]
    )

    answers = [
        {"approval_request_id": first, "approve": True},
        {"approval_request_id": second, "approve": False, "reason": "Too late"},
    ]
    answers = [{"type": "mcp_approval_response", **answer} for answer in answers]
    shows(page, ask(answers, ["One is refunded."], model="agent", previous_response_id=asking.id))
    expect(page.locator("#question p")).to_have_text([f"Approved {first}", f"Refused {second}: Too late"])
    expect(page.locator("#decisions")).to_contain_text("The approval for refund is spent, and the call runs")
    expect(page.locator("#tools .call")).to_contain_text(["A1 is refunded"])


def test_a_fallback_and_a_cool_down_are_named_and_a_discarded_reply_is_no_answer(page, ask):
    for _ in range(3):
        response = ask("Hello?", ["Discarded", CUT], model="backed")
    shows(page, response)
    expect(page.locator("#turns a").first).to_contain_text("backed → spare · completed")
    expect(fact(page, "Fallback")).to_have_text("spare")
    expect(page.locator("#answer")).to_have_text(ANSWER)
    steps = ["The backend mai cools down for 30s", "Model backed passed over", "The fallback spare is asked"]
    expect(page.locator("#decisions > *")).to_contain_text(steps)

    shows(page, ask("Hello?", model="backed"))
    expect(page.locator("#decisions")).to_contain_text("Model backed skipped: the backend mai is cooling down")


def test_a_call_by_prompt_is_shown_as_the_model_wrote_it_and_as_the_client_got_it(page, ask):
    def reply(message):
        label = re.search(r"tool_call_[a-z0-9]+", message["content"])[0]
        return ["Looking.\n``", f"`{label}\n", '{"name": "get_order", "argu', 'ments": {"order_id": "A1"}}\n```']

    shows(page, ask("Where?", reply, model="prompted", tools=[GET_ORDER]))
    written = page.locator("#decisions details", has_text="the model wrote").locator("pre")
    expect(written).to_have_text(
        re.compile(r'^Looking.\n```tool_call_\w+\n{"name": "get_order", "arguments": .*\n```$')
    )
    expect(page.locator("#answer .part")).to_contain_text(["Looking.", "Call of get_order"])


def test_a_request_for_several_choices_is_one_row_with_each_answer(page, client, vendor):
    request = {"model": "support", "messages": [{"role": "user", "content": "A colour?"}], "n": 2}
    vendor.script += [["R", "ed."], ["T", "an."]]
    texts = ["", ""]
    for chunk in client.chat.completions.create(**request, stream=True, extra_headers={"idempotency-key": "once"}):
        for choice in chunk.choices:
            texts[choice.index] += choice.delta.content or ""
    answer = ["Choice 0", texts[0], "Choice 1", texts[1]]
    expect(page.locator("#turns a")).to_have_text([re.compile("support · completed.*Chat Completions")])
    expect(page.locator("#answer .part")).to_have_text(answer)
    expect(page.locator("#to_vendor summary")).to_contain_text(["POST", "POST"])
    expect(page.locator("#decisions")).to_contain_text("Choice 1: New thread")
    for words in [*texts, chunk.id]:
        search(page, words)
        expect(page.locator("#turns samp")).to_have_text([words])

    search(page, "")
    client.chat.completions.create(**request, extra_headers={"idempotency-key": "once"})
    expect(fact(page, "Outcome")).to_have_text("replayed")
    expect(page.locator("#answer .part")).to_have_text(answer)


def test_the_choice_that_fails_gives_the_request_its_outcome(page, client, vendor):
    fails = threading.Event()
    vendor.script += [["Red", STALL], ["Tan", fails, CUT]]
    messages = [{"role": "user", "content": "A colour?"}]
    with client.chat.completions.create(model="support", messages=messages, n=2, stream=True) as stream:
        fails.set()
        with pytest.raises(APIError):
            list(stream)
    expect(page.locator("#turns span")).to_have_text(["support · vendor_disconnected"])
    for text in ["Red", "Tan", "It broke off here"]:
        expect(page.locator("#answer")).to_contain_text(text)


def test_a_request_for_embeddings_shows_its_texts_and_the_size_of_its_vectors(page, client):
    client.embeddings.create(model="spare", input=["kettle", "水壺"])
    expect(page.locator("#turns a")).to_have_text([re.compile("spare · completed水壺.*Embeddings")])
    expect(page.locator("#question p")).to_have_text(["kettle", "水壺"])
    expect(page.locator("#answer")).to_have_text("2 vectors of 2 numbers")
