"""The mode is the API: `chat`, `responses` or `messages`."""

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIChat, OpenAIResponses
from shop import INSTRUCTIONS, MODE, QUESTIONS, get_order

model = {"chat": OpenAIChat, "responses": OpenAIResponses, "messages": Claude}[MODE[0]](id="maiagent")
agent = Agent(model=model, tools=[get_order], instructions=INSTRUCTIONS, db=InMemoryDb(), add_history_to_context=True)
for question in QUESTIONS:
    print(agent.run(question).messages[-1].content)
