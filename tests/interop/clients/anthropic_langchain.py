from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from shop import INSTRUCTIONS, QUESTIONS, STREAMED, get_order

model = ChatAnthropic(model="plain", streaming=STREAMED)
agent = create_agent(model, [get_order], system_prompt=INSTRUCTIONS)

history = []
for question in QUESTIONS:
    state = agent.invoke({"messages": [*history, ("user", question)]})
    history = state["messages"]
    print(history[-1].text)
