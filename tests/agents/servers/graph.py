"""One graph for both of LangGraph's servers. It leaves the calls that are not its own to the client."""

import shop
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

OWN_TOOLS = {"get_stock": shop.get_stock, "refund": shop.refund}
MODEL = ChatOpenAI(model="m", stream_usage=True)


class State(MessagesState):
    tools: list


async def ask_model(state: State):
    if state["messages"][-1].text == "When do you open?":
        return {"messages": [AIMessage("At nine.")]}
    declared = [{"type": "function", "function": tool} for tool in state.get("tools", [])]
    return {"messages": [await MODEL.bind_tools([*OWN_TOOLS.values(), *declared]).ainvoke(state["messages"])]}


def run_own_tools(state: State):
    results = []
    for call in state["messages"][-1].tool_calls:
        if call["name"] == "refund" and interrupt(f"Shall I refund {call['args']['order_id']}?") != "yes":
            results.append(ToolMessage("The user declined.", tool_call_id=call["id"]))
        elif call["name"] in OWN_TOOLS:
            results.append(ToolMessage(OWN_TOOLS[call["name"]](**call["args"]), tool_call_id=call["id"]))
    return {"messages": results}


def after_tools(state: State):
    calls = next(message for message in reversed(state["messages"]) if message.type == "ai").tool_calls
    return "model" if calls and all(call["name"] in OWN_TOOLS for call in calls) else END


builder = StateGraph(State)
builder.add_node("model", ask_model)
builder.add_node("own_tools", run_own_tools)
builder.add_edge(START, "model")
builder.add_edge("model", "own_tools")
builder.add_conditional_edges("own_tools", after_tools)
graph = builder.compile()
