from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, system_message, use_tools, user_message
from inspect_ai.tool import ToolDef
from shop import INSTRUCTIONS, QUESTIONS, get_order


async def look_up(order_id: str) -> str:
    """Looks up an order."""
    return get_order(order_id)


tools = use_tools(ToolDef(look_up, name="get_order", parameters={"order_id": "The number of the order."}))
steps = [system_message(INSTRUCTIONS), tools, generate(), user_message(QUESTIONS[1]), generate()]
[log] = eval(Task([Sample(QUESTIONS[0])], solver=steps), model="openai/maiagent", display="none")
assert log.status == "success", log.error
for message in log.samples[0].messages:
    if message.role == "assistant" and not message.tool_calls:
        print(message.text)
