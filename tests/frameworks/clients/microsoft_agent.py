"""Microsoft's Agent Framework. The mode is the API: `chat` or `responses`."""

import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order


async def main() -> None:
    client = {"chat": OpenAIChatCompletionClient, "responses": OpenAIChatClient}[MODE[0]](model="maiagent")
    agent = Agent(client=client, name="Shop", instructions=INSTRUCTIONS, tools=[get_order])
    session = agent.create_session()
    for question in QUESTIONS:
        running = agent.run(question, session=session, stream=STREAMED)
        response = await (running.get_final_response() if STREAMED else running)
        print(response.messages[-1].text)


asyncio.run(main())
