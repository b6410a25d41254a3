from fastapi import FastAPI, Request
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.ui.ag_ui import AGUIAdapter
from shop import get_stock, refund, serve

tools = [Tool(get_stock), Tool(refund, requires_approval=True)]
agent = Agent("openai-chat:m", tools=tools, output_type=[str, DeferredToolRequests])
app = FastAPI()


@app.post("/")
async def run(request: Request):
    return await AGUIAdapter.dispatch_request(request, agent=agent)


serve(app)
