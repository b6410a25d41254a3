"""A chat that stays in one vendor conversation. Type a question on each line.

Like many applications, it puts the time in its system prompt, trims each reply and keeps only the last six messages.
Serve the file in docs/chat-applications.md, then:

    pip install openai
    python chat.py
"""

import sys
import uuid
from datetime import datetime

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

client = OpenAI(base_url="http://127.0.0.1:8080/v1", api_key="unused")
chat_id = str(uuid.uuid4())
history: list[ChatCompletionMessageParam] = []


def answer(question: str) -> None:
    prompt = f"You help the customers of a bicycle shop.\nKeep your answers short.\nThe time is {datetime.now()}."
    stream = client.chat.completions.create(
        model="support",
        messages=[{"role": "system", "content": prompt}, *history[-6:], {"role": "user", "content": question}],
        stream=True,
        extra_headers={"x-bridge-chat": chat_id},
    )
    reply = ""
    for chunk in stream:
        piece = chunk.choices[0].delta.content or ""
        print(piece, end="", flush=True)
        reply += piece
    print(f"[{stream.response.headers['x-bridge-thread']}]")
    history.append({"role": "user", "content": question})
    history.append({"role": "assistant", "content": reply.strip()})


def write_title() -> str | None:
    completion = client.chat.completions.create(
        model="small",
        messages=[*history, {"role": "user", "content": "Give this chat a title of three words."}],
        extra_headers={"x-bridge-thread": "detached"},
    )
    return completion.choices[0].message.content


for line in sys.stdin:
    answer(line.strip())
    if len(history) == 2:
        print("Title:", write_title())
