import shop
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool(context=True)
def refund(order_id: str, tool_context: ToolContext) -> str:
    """Pays an order back."""
    answer = tool_context.interrupt("approval", reason=f"Shall I refund {order_id}?")
    return shop.refund(order_id) if answer == "yes" else "The user declined."


def make_agent(context_id):
    tools = [tool(shop.get_stock), refund]
    return Agent(
        name="shop", description="A shop.", model=OpenAIModel(model_id="m"), tools=tools, callback_handler=None
    )


shop.serve(A2AServer(agent_factory=make_agent, port=shop.PORT).to_starlette_app())
