"""Five questions in Open WebUI are one MaiAgent conversation, though it trims the line break that ends each reply."""

import json
import re
import time

import pytest
from chat_vendor import ChatVendor
from manual import blocks, chat_configuration
from playwright.sync_api import expect
from tasks import TASK_ANSWER, TITLE, chats, replying
from vendor import CHATBOT, CHATBOT_NAME
from webui import using

QUESTIONS = [f"Is model {number} in stock?" for number in range(5)]
ANSWERS = [f"We have {number} of them." for number in range(5)]
DATED_PROMPT = "You help the customers of a bicycle shop.\nKeep your answers short.\nThe time is {{CURRENT_DATETIME}}."

pytestmark = pytest.mark.parametrize("api", ["chat/completions", "responses"])


def ask_five_questions(vendor, chat, model, system_prompt=None):
    vendor.otherwise = replying(*[[answer, "\n"] for answer in ANSWERS])
    chat.choose(model)
    if system_prompt:
        chat.set_system_prompt(system_prompt)
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
        chat.send(question)
        chat.expect_finished(answer)
        # The time in the prompt has whole seconds, and must differ from turn to turn.
        time.sleep(1)


def assert_each_question_is_heard_once_under_a_new_time(messages):
    said = [re.findall(r"Is model \d in stock\?|We have", message) for message in messages]
    assert said == [[question] for question in QUESTIONS]
    times = {re.search(r"The time is (\d.*)", message)[1] for message in messages}
    assert len(times) == len(QUESTIONS)
    assert ["bicycle shop" in message for message in messages] == [True, False, False, False, False]


def posted_routes(tap):
    return {exchange.route for exchange in tap.exchanges() if exchange.route.startswith("POST")}


def test_with_only_the_base_url(vendor, tap, start, api):
    ask_five_questions(vendor, start(**using(api, {})), CHATBOT_NAME)
    assert chats(vendor) == [QUESTIONS]
    assert posted_routes(tap) == {f"POST /v1/{api}"}


def test_with_a_dated_prompt_and_its_own_chat_id_header(vendor, tap, start, api):
    chat = start(**using(api, {}), ENABLE_FORWARD_USER_INFO_HEADERS="true")
    ask_five_questions(vendor, chat, CHATBOT_NAME, DATED_PROMPT)
    [messages] = chats(vendor)
    assert_each_question_is_heard_once_under_a_new_time(messages)
    assert posted_routes(tap) == {f"POST /v1/{api}"}


def test_with_a_dated_prompt_and_the_settings_in_the_manual_tasks_go_to_the_small_model(
    vendor, tap, start, tmp_path, api
):
    [block] = blocks("docs/chat-applications.md", "ini")
    settings = dict(line.split("=", 1) for line in block.splitlines())
    config = tmp_path / "bridge.toml"
    with ChatVendor(TASK_ANSWER) as small:
        config.write_text(chat_configuration(vendor.url, CHATBOT, small.url))
        chat = start("--config", config, **using(api, settings))
        ask_five_questions(vendor, chat, "support", DATED_PROMPT)
        expect(chat.page).to_have_title(re.compile(TITLE))
        small.shutdown()

    assert_each_question_is_heard_once_under_a_new_time([message["content"] for message in vendor.only_conversation()])
    assert posted_routes(tap) == {f"POST /v1/{api}"}
    for task in ["Generate a concise title", "Generate 1-3 broad tags"]:
        assert task in json.dumps(small.requests)
