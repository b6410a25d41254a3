import asyncio

from openai import OpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAICompaction
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order

SETTINGS = {
    "unstored": {"openai_store": False},
    "previous_response_id": {"openai_previous_response_id": "auto"},
    "websocket": {"openai_transport": "websocket"},
    "background": {"openai_background": True},
}
settings = {name: value for part in MODE for name, value in SETTINGS.get(part, {}).items()}
if "conversation" in MODE:
    settings["openai_conversation_id"] = OpenAI().conversations.create().id

capabilities = []
if "compact" in MODE:
    # The follow-up is the fifth message.
    capabilities.append(OpenAICompaction(message_count_threshold=4))
if "context_management" in MODE:
    capabilities.append(OpenAICompaction(token_threshold=1000))

agent = Agent(
    "openai-responses:plain",
    instructions=INSTRUCTIONS,
    tools=[get_order],
    model_settings=settings,
    capabilities=capabilities,
)


async def drain(_, events):
    async for _ in events:
        pass


async def main():
    history = []
    async with agent:
        for question in QUESTIONS:
            result = await agent.run(
                question, message_history=history, event_stream_handler=drain if STREAMED else None
            )
            print(result.output)
            history = result.all_messages()


asyncio.run(main())
