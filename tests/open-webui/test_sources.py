"""Citations, a tool that returns sources, and tasks all leave a chat in one MaiAgent conversation."""

import json
import re

import pytest
from playwright.sync_api import expect
from tasks import TITLE, chats, is_task, replying
from vendor import CHATBOT_NAME, call
from webui import using

QUESTIONS = ["Can I return a kettle?", "How do I care for it?", "Is vinegar safe?", "Where can I buy some?"]
ANSWERS = ["Within seven days.", "Descale it regularly", "It is, if you rinse twice.", "At any grocer."]
FILE, PASSAGE = "kettle.txt", "Remove the scale every month."
SOURCE_TAG = f'<source id="1" name="{FILE}"'
CITATIONS = [{"filename": "returns.pdf", "file": "https://files.invalid/returns"}]


@pytest.mark.parametrize("api", ["chat/completions", "responses"])
def test_a_chat_with_citations_sources_and_tasks_is_one_conversation(vendor, start, api):
    # The second setting lets it store a file's text without an embedding model.
    chat = start(**using(api, {}), ENABLE_FORWARD_USER_INFO_HEADERS="true", BYPASS_EMBEDDING_AND_RETRIEVAL="true")
    vendor.otherwise = replying(
        [ANSWERS[0], {"citations": CITATIONS}],
        ["Let me look.", call("view_knowledge_file", file_id=chat.upload(FILE, PASSAGE))],
        [ANSWERS[1], " [1]."],
        [ANSWERS[2]],
        [ANSWERS[3]],
    )
    chat.choose(CHATBOT_NAME)
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
        chat.send(question)
        chat.expect_finished(answer)
    expect(chat.replies.nth(0)).to_contain_text("1 Source")
    expect(chat.replies.nth(1)).to_contain_text("1 Source")
    expect(chat.page).to_have_title(re.compile(TITLE))

    tasks = [messages for messages in vendor.conversations.values() if is_task(messages[0])]
    assert {len(messages) for messages in tasks} == {1}
    for task in ["Generate a concise title", "Generate 1-3 broad tags", "Predict 3-5 useful messages"]:
        assert task in json.dumps(tasks)

    assert len(chats(vendor)) == 1
    [[first, second, result, third, fourth]] = chats(vendor)
    assert [first, second, third, fourth] == QUESTIONS
    # Open WebUI puts the tag before the second question only when the tool has run, and drops it afterwards.
    assert PASSAGE in result
    assert SOURCE_TAG in result
