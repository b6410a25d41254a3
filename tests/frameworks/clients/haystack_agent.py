"""The mode is the API: `chat` or `responses`."""

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator, OpenAIResponsesChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from shop import INSTRUCTIONS, MODE, QUESTIONS, STREAMED, get_order

generator = {"chat": OpenAIChatGenerator, "responses": OpenAIResponsesChatGenerator}[MODE[0]](model="maiagent")
callback = (lambda _chunk: None) if STREAMED else None
agent = Agent(chat_generator=generator, tools=[tool(get_order)], streaming_callback=callback)
messages = [ChatMessage.from_system(INSTRUCTIONS)]
for question in QUESTIONS:
    messages = agent.run(messages=[*messages, ChatMessage.from_user(question)])["messages"]
    print(messages[-1].text)
