"""What the programs are asked, and what the vendor must have heard of it."""

from pathlib import Path

import pytest

CLIENTS = Path(__file__).with_name("clients")
WITH_AND_WITHOUT_A_CHAT_ID = pytest.mark.parametrize(
    "headers", [{}, {"x-bridge-chat": "chat-17"}], ids=["anonymous", "chat_id"]
)

# In a reply: what MaiAgent adds when it has used its knowledge base.
SOURCES = {"citations": [{"filename": "returns.pdf", "file": "https://files.invalid/returns"}]}

QUESTIONS = [f"Is model {number} in stock?" for number in range(4)]
ANSWERS = [f"We have {number} of them." for number in range(4)]

# An agent looks up two orders for the first task and one for the second. With the two answers, that is five steps.
TASKS = ["Where are my first two orders?", "And the third?"]
OUTCOMES = ["Both are on their way.", "That one too."]
NEWS_OF_EACH_STEP = [TASKS[0], "A1 has shipped", "A2 has shipped", TASKS[1], "A3 has shipped"]


def steps(look_up, finish):
    """The vendor's script for TASKS, from a function for each kind of reply."""
    return [look_up("A1"), look_up("A2"), finish(OUTCOMES[0]), look_up("A3"), finish(OUTCOMES[1])]


def printed_answers(output):
    return [line.removeprefix("answer: ") for line in output.splitlines() if line.startswith("answer: ")]


def assert_heard(conversations, news, lengths):
    """`news` has what each request added, and `lengths` says how many of those requests each conversation took.

    A conversation must hear everything up to its last request exactly once, whether it was continued or rebuilt.
    """
    conversations = list(conversations)
    assert [len(messages) for messages in conversations] == lengths
    assert sum(lengths) == len(news)
    step = 0
    for messages in conversations:
        heard = 0
        for message in messages:
            step += 1
            assert [words for words in news if words in message["content"]] == news[heard:step]
            heard = step
