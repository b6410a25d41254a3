"""The chat in examples/python, served by the file in docs/chat-applications.md. Only the addresses are changed."""

import re
import subprocess
import sys

import pytest
from chat_vendor import ChatVendor
from manual import ROOT, chat_configuration
from program import serving
from vendor import CHATBOT, KEY

PROGRAM = (ROOT / "examples/python/chat.py").read_text()
QUESTIONS = [f"Is model {number} in stock?" for number in range(10)]
TOLERANT = 'history = "tolerant"'
REPLIES = [f"We have {number} of them.\n" for number in range(10)]


@pytest.fixture
def chat(vendor, tap, offline, tmp_path):
    """Types the questions into a program, and returns what it printed."""
    vendor.script += [[reply] for reply in REPLIES]

    def chat(program, model_settings=TOLERANT):
        config = tmp_path / "bridge.toml"
        with ChatVendor("Bicycles in stock") as small:
            shown = chat_configuration(vendor.url, CHATBOT, small.url)
            config.write_text(shown.replace(TOLERANT, model_settings))
            with serving("serve", "--config", config, "--store", "memory:", MAIAGENT_API_KEY=KEY) as address:
                command = [sys.executable, "-c", program.replace("http://127.0.0.1:8080/v1", tap.lead_to(address))]
                printed = subprocess.check_output(command, input="\n".join(QUESTIONS), env=offline, text=True)
            small.shutdown()
        return printed

    return chat


def threads(printed):
    return re.findall(r"^\[(\w+)\]$", printed, re.MULTILINE)


def test_ten_questions_are_one_conversation_and_the_title_goes_to_the_small_model(vendor, chat):
    printed = chat(PROGRAM)
    assert threads(printed) == ["new"] + ["continued"] * 9
    assert "Title: Bicycles in stock" in printed

    messages = [message["content"] for message in vendor.only_conversation()]
    assert [re.findall(r"Is model \d in stock\?|We have|title", message) for message in messages] == [
        [question] for question in QUESTIONS
    ]
    assert ["The time is" in message for message in messages] == [True] * 10
    assert ["bicycle shop" in message for message in messages] == [True] + [False] * 9


def test_a_detached_title_on_the_same_model_leaves_the_chat_its_thread(vendor, chat):
    vendor.script.insert(1, ["Bicycles in stock"])
    printed = chat(PROGRAM.replace('model="small"', 'model="support"'))
    assert threads(printed) == ["new"] + ["continued"] * 9
    assert [len(messages) for messages in vendor.conversations.values()] == [10, 1]


def test_by_default_the_assistant_forgets_what_left_the_window(vendor, chat):
    printed = chat(PROGRAM, model_settings="")
    assert threads(printed)[-1] == "rebuilt"
    *_, [last] = vendor.conversations.values()
    assert [question for question in QUESTIONS if question in last["content"]] == QUESTIONS[-4:]


def test_the_language_setting_leaves_no_english_heading(vendor, chat):
    chat(PROGRAM, model_settings=f'{TOLERANT}\nlanguage = "zh-TW"')
    for message in vendor.only_conversation():
        headings = re.sub(r"```.*?```", "", message["content"], flags=re.DOTALL)
        assert re.search(r"[\u4e00-\u9fff]", headings)
        assert not re.search("[A-Za-z]", headings)
