from ag_ui_strands import (
    StrandsAgent,
    StrandsAgentConfig,
    ToolBehavior,
    add_strands_fastapi_endpoint,
    create_strands_app,
)
from shop import get_stock, refund, serve
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager

agent = Agent(model=OpenAIModel(model_id="m"), tools=[tool(get_stock), tool(refund)], callback_handler=None)
behaviors = {"refund": ToolBehavior(interrupt_on_call=True)}
app = create_strands_app(
    StrandsAgent(agent=agent, name="shop", config=StrandsAgentConfig(tool_behaviors=behaviors)), "/"
)
lasting = StrandsAgentConfig(
    tool_behaviors=behaviors, session_manager_provider=lambda run: FileSessionManager(run.thread_id, "sessions")
)
add_strands_fastapi_endpoint(app, StrandsAgent(agent=agent, name="shop", config=lasting), "/lasting")
serve(app)
