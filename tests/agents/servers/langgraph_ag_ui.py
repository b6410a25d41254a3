from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from graph import builder
from langgraph.checkpoint.memory import InMemorySaver
from shop import serve

app = FastAPI()
graph = builder.compile(checkpointer=InMemorySaver())
add_langgraph_fastapi_endpoint(app, LangGraphAgent(name="shop", graph=graph), "/")
add_langgraph_fastapi_endpoint(app, LangGraphAgent(name="shop", graph=graph, emit_interrupt_outcome=True), "/standard")
serve(app)
