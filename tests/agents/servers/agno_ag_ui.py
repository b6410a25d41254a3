from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.os.interfaces.agui import AGUI
from agno.tools import tool
from shop import get_stock, refund, serve

agent = Agent(
    model=OpenAIChat(id="m"),
    tools=[get_stock, tool(requires_confirmation=True)(refund)],
    db=InMemoryDb(),
    add_history_to_context=True,
    num_history_runs=100,
    telemetry=False,
)
serve(AgentOS(agents=[agent], interfaces=[AGUI(agent=agent)], telemetry=False).get_app())
