from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from shop import INSTRUCTIONS, QUESTIONS, get_order

llm = LLM("maiagent", provider="openai")
agent = Agent(role="Clerk", goal="Help", backstory=INSTRUCTIONS, tools=[tool(get_order)], llm=llm)
tasks = [Task(description=question, expected_output="One sentence", agent=agent) for question in QUESTIONS]
for output in Crew(agents=[agent], tasks=tasks).kickoff().tasks_output:
    print(output.raw)
