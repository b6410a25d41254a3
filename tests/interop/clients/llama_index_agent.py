"""The mode `chat` uses Chat Completions, and any other uses Responses."""

import asyncio
import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.llms.openai_like import OpenAILike, OpenAILikeResponses
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order

# LlamaIndex does not read OPENAI_BASE_URL, and must be told what a model of an unknown name can do.
settings = {"model": "plain", "api_base": os.environ["BRIDGE_URL"], "is_function_calling_model": True}
llm = OpenAILike(**settings, is_chat_model=True) if "chat" in MODE else OpenAILikeResponses(**settings)
agent = FunctionAgent(llm=llm, tools=[get_order], system_prompt=INSTRUCTIONS, streaming=STREAMED)


async def main():
    memory = Memory.from_defaults()
    for question in QUESTIONS:
        print(await agent.run(question, memory=memory))


asyncio.run(main())
