"""The mode is the API: `chat`, `responses` or `messages`."""

import asyncio

from shop import INSTRUCTIONS, MODE, QUESTIONS, get_order
from strands import Agent, tool
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel

models = {
    "chat": lambda: OpenAIModel(model_id="maiagent"),
    "responses": lambda: OpenAIResponsesModel(model_id="maiagent"),
    "messages": lambda: AnthropicModel(model_id="maiagent", max_tokens=1024),
}
agent = Agent(models[MODE[0]](), tools=[tool(get_order)], system_prompt=INSTRUCTIONS, callback_handler=None)


async def main() -> None:
    for question in QUESTIONS:
        print(str(await agent.invoke_async(question)).strip())


# A plain call makes an event loop each time. Anthropic's SDK then fails on its old connection, and sends the turn again.
asyncio.run(main())
