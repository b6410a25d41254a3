from pydantic_ai import Agent
from shop import INSTRUCTIONS, QUESTIONS, get_order

agent = Agent("anthropic:maiagent", instructions=INSTRUCTIONS, tools=[get_order])
history = []
for question in QUESTIONS:
    result = agent.run_sync(question, message_history=history)
    history = result.all_messages()
    print(result.output)
