import asyncio

import agents
from openai import OpenAI
from shop import INSTRUCTIONS, MODE, QUESTIONS, STORE, STREAMED, get_order

agent = agents.Agent(
    name="Shop",
    model="plain",
    instructions=INSTRUCTIONS,
    tools=[agents.function_tool(get_order)],
    model_settings=agents.ModelSettings(**STORE),
)


def state():
    if "previous_response_id" in MODE:
        return {"auto_previous_response_id": True}
    if "conversation" in MODE:
        return {"conversation_id": OpenAI().conversations.create().id}
    if "session" in MODE:
        return {"session": agents.SQLiteSession("shop")}
    if "conversation_session" in MODE:
        return {"session": agents.OpenAIConversationsSession()}
    if "compact" in MODE:
        once = iter([True])
        session = agents.OpenAIResponsesCompactionSession(
            "shop", agents.SQLiteSession("shop"), should_trigger_compaction=lambda _: next(once, False)
        )
        return {"session": session}
    return {}


async def converse(runner):
    options, history = state(), []
    for question in QUESTIONS:
        items = [*history, {"role": "user", "content": question}]
        if STREAMED:
            result = runner.run_streamed(agent, items, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await runner.run(agent, items, **options)
        print(result.final_output)
        if "previous_response_id" in MODE:
            options["previous_response_id"] = result.last_response_id
        elif "replay" in MODE:
            history = result.to_input_list()


async def main():
    if "websocket" not in MODE:
        return await converse(agents.Runner)
    async with agents.responses_websocket_session() as session:
        await converse(session)


asyncio.run(main())
