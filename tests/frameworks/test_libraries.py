"""Agent libraries on their defaults, through a tool loop and a follow-up question. The programs are in `clients/`."""

import pytest
from hearing import CLIENTS, SOURCES
from story import ANSWERS, FOLLOW_UP, PRINTED, QUESTION, RESULT, assert_heard
from vendor import call

ROUTES = {"chat": "completions", "responses": "responses", "messages": "messages"}
# Inspect first asks this, to learn whether the model gives summaries of its reasoning.
PROBE = "Please say 'hello, world'"
BOTH = ["plain", "streamed"]
# Each program has a script, the APIs that it speaks, and the ways in which it takes a reply.
LIBRARIES = {
    "agent-framework": ("microsoft_agent.py", ["chat", "responses"], BOTH),
    "agno": ("agno_agent.py", ROUTES, ["plain"]),
    "ai-sdk": ("ai-sdk-anthropic.mjs", ["messages"], BOTH),
    "autogen": ("autogen_agent.py", ["chat"], BOTH),
    "haystack": ("haystack_agent.py", ["chat", "responses"], BOTH),
    "inspect": ("inspect_eval.py", ["responses"], ["plain"]),
    "mastra": ("mastra-agent.mjs", ["chat"], BOTH),
    "pydantic-ai": ("pydantic_anthropic.py", ["messages"], ["plain"]),
    "semantic-kernel": ("kernel_agent.py", ["chat", "responses"], ["plain"]),
    "strands": ("strands_agent.py", ROUTES, ["streamed"]),
}
CASES = [(name, api, way) for name, (_, apis, ways) in LIBRARIES.items() for api in apis for way in ways]


def ask_for_two_orders(message):
    """Some libraries put a prefix before a tool's name."""
    [name] = [tool["name"] for tool in message["client_tools"] if tool["name"].endswith("get_order")]
    return ["Let me ", "check.", call(name, order_id="A1024"), call(name, order_id="B7")]


@pytest.mark.parametrize(("program", "api", "delivery"), CASES)
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, run, program, api, delivery):
    replies = iter([ask_for_two_orders, lambda _: [*ANSWERS[0], SOURCES], lambda _: ANSWERS[1]])
    vendor.otherwise = lambda message: ["Hello."] if message["content"] == PROBE else next(replies)(message)
    assert run(CLIENTS / LIBRARIES[program][0], api, delivery) == PRINTED

    [messages] = [messages for messages in vendor.conversations.values() if messages[0]["content"] != PROBE]
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert "B7 has shipped" in messages[1]["content"]
    assert [message["content"].count("Be brief.") for message in messages] == [1, 0, 0]
    assert {(one.route.split("/")[-1], one.status) for one in tap.exchanges()} == {(ROUTES[api], 200)}


@pytest.mark.parametrize("program", ["crewai"])
def test_crewai_has_a_conversation_for_each_task(vendor, run):
    vendor.script = [ask_for_two_orders, *ANSWERS]
    assert run(CLIENTS / "crewai_agent.py", "chat", "plain") == PRINTED
    first, second = vendor.conversations.values()
    assert_heard(first, [QUESTION], [RESULT])
    assert_heard(second, [FOLLOW_UP, "".join(ANSWERS[0])])
