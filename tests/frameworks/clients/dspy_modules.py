"""Arguments: `Predict`, `ReAct` or `native` (ReAct with function calling), then questions."""

import json
import os
import sys

import dspy


class Chat(dspy.Signature):
    """Help the customer of a bicycle shop."""

    question: str = dspy.InputField()
    history: dspy.History = dspy.InputField()
    answer: str = dspy.OutputField()


def get_order(order_id: str) -> str:
    """Looks up an order."""
    return f"{order_id} has shipped"


kind, *questions = sys.argv[1:]
headers = json.loads(os.environ["HEADERS"])
# DSPy uses function calling only for a model that its own list knows to have it.
model = "openai/gpt-4o" if kind == "native" else "openai/maiagent"
dspy.configure(lm=dspy.LM(model, api_base=os.environ["OPENAI_BASE_URL"], extra_headers=headers or None))

history = dspy.History(messages=[])
for question in questions:
    if kind == "Predict":
        result = dspy.Predict(Chat)(question=question, history=history)
        history = dspy.History(messages=[*history.messages, {"question": question, "answer": result.answer}])
    else:
        result = dspy.ReAct("question -> answer", tools=[get_order])(question=question, history=history)
        history = result.history
    print("answer:", result.answer)
