"""Semantic Kernel. The mode is the API: `chat` or `responses`."""

import asyncio

from openai import AsyncOpenAI
from semantic_kernel.agents import ChatCompletionAgent, OpenAIResponsesAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelPlugin, kernel_function
from shop import INSTRUCTIONS, MODE, QUESTIONS, get_order


async def main() -> None:
    plugin = KernelPlugin(name="shop", functions=[kernel_function(get_order)])
    settings = {"name": "Shop", "instructions": INSTRUCTIONS, "plugins": [plugin]}
    if "chat" in MODE:
        agent = ChatCompletionAgent(service=OpenAIChatCompletion(ai_model_id="maiagent"), **settings)
    else:
        agent = OpenAIResponsesAgent(ai_model_id="maiagent", client=AsyncOpenAI(), **settings)
    thread = None
    for question in QUESTIONS:
        response = await agent.get_response(messages=question, thread=thread)
        thread = response.thread
        print(response.message.content)


asyncio.run(main())
