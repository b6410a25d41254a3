from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.tools import FunctionTool
from shop import PORT, get_stock, refund, serve

tools = [get_stock, FunctionTool(refund, require_confirmation=True)]
serve(to_a2a(LlmAgent(name="shop", model=OpenAILlm(model="m"), tools=tools), host="127.0.0.1", port=PORT))
