from ag_ui_strands import StrandsAgent, StrandsAgentConfig, ToolBehavior, create_strands_app
from shop import get_stock, refund, serve
from strands import Agent, tool
from strands.models.openai import OpenAIModel

agent = Agent(model=OpenAIModel(model_id="m"), tools=[tool(get_stock), tool(refund)], callback_handler=None)
config = StrandsAgentConfig(tool_behaviors={"refund": ToolBehavior(interrupt_on_call=True)})
serve(create_strands_app(StrandsAgent(agent=agent, name="shop", config=config), "/"))
