import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shop import INSTRUCTIONS, QUESTIONS, STREAMED, get_order

# AutoGen refuses a model's name that it does not know, unless it is told what the model can do.
ABILITIES = {"vision": True, "function_calling": True, "json_output": True, "structured_output": True}


async def main() -> None:
    client = OpenAIChatCompletionClient(model="maiagent", model_info={**ABILITIES, "family": "unknown"})
    agent = AssistantAgent(
        "shop",
        client,
        tools=[get_order],
        system_message=INSTRUCTIONS,
        reflect_on_tool_use=True,
        model_client_stream=STREAMED,
    )
    for question in QUESTIONS:
        print((await agent.run(task=question)).messages[-1].content)


asyncio.run(main())
