"""The libraries of `test_libraries.py` in front of a Chat Completions server whose model reasons before each reply."""

import json

import pytest
from chat_vendor import ANSWER
from hearing import CLIENTS
from story import FOLLOW_UP, QUESTION, RESULT
from test_libraries import CASES, LIBRARIES

REASONING = "The tool will know."


@pytest.fixture
def bridge_arguments(other, tmp_path):
    config = tmp_path / "bridge.toml"
    config.write_text(f"""
        backends.other = {{ kind = "chat", base_url = "{other.url}" }}
        models.maiagent = {{ backend = "other", target = "theirs" }}
    """)
    return ["--config", config]


# Inspect's first question would take the scripted call.
@pytest.mark.parametrize(("program", "api", "delivery"), [case for case in CASES if case[0] != "inspect"])
def test_reasoning_stays_out_of_the_answer_and_returns_with_its_call(other, run, program, api, delivery):
    name = "shop-get_order" if program == "semantic-kernel" else "get_order"
    other.reasoning = REASONING
    other.calls = [{"name": name, "arguments": json.dumps({"order_id": "A1024"})}]
    assert run(CLIENTS / LIBRARIES[program][0], api, delivery) == f"{ANSWER}\n" * 2

    _, with_result, with_follow_up = [request["messages"] for request in other.requests]
    assert with_result[2]["reasoning_content"] == REASONING
    # Some libraries name the user, and that name stands before each question.
    contents = [(message["content"] or "").removeprefix("user: ") for message in with_follow_up[1:]]
    assert contents == [QUESTION, "", RESULT, ANSWER, FOLLOW_UP]
