from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework_ag_ui import add_agent_framework_fastapi_endpoint
from fastapi import FastAPI
from shop import get_stock, refund, serve

tools = [tool(get_stock), tool(refund, approval_mode="always_require")]
agent = Agent(client=OpenAIChatCompletionClient(model="m"), tools=tools)
app = FastAPI()
add_agent_framework_fastapi_endpoint(app, agent, "/", single_user=True)
serve(app)
