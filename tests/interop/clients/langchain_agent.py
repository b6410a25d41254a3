from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from shop import INSTRUCTIONS, MODE, QUESTIONS, STORE, STREAMED, get_order

by_id = "previous_response_id" in MODE
model = ChatOpenAI(model="plain", use_responses_api=True, use_previous_response_id=by_id, streaming=STREAMED, **STORE)
saver = InMemorySaver() if "session" in MODE else None
agent = create_agent(model, [get_order], system_prompt=INSTRUCTIONS, checkpointer=saver)

history = []
for question in QUESTIONS:
    state = agent.invoke({"messages": [*history, ("user", question)]}, {"configurable": {"thread_id": "shop"}})
    print(state["messages"][-1].text)
    history = [] if saver else state["messages"]
