from ag_ui_adk import ADKAgent, AGUIToolset, add_adk_fastapi_endpoint
from fastapi import FastAPI
from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from shop import get_stock, refund, serve

tools = [AGUIToolset(), get_stock, FunctionTool(refund, require_confirmation=True)]
agent = LlmAgent(name="shop", model=OpenAILlm(model="m"), tools=tools)
app = FastAPI()
add_adk_fastapi_endpoint(app, ADKAgent(adk_agent=agent, app_name="shop", user_id="u"), path="/")
standard = ADKAgent(adk_agent=agent, app_name="shop", user_id="u", emit_interrupt_outcome=True)
add_adk_fastapi_endpoint(app, standard, path="/standard")
lasting = ADKAgent(adk_agent=agent, app_name="kept", user_id="u", session_service=SqliteSessionService("sessions.db"))
add_adk_fastapi_endpoint(app, lasting, path="/lasting")
serve(app)
