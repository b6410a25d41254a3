"""The routes beside `create`. Runs the function that its argument names, and prints what that saw as JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from openai import APIStatusError, OpenAI

client = OpenAI()
responses, conversations = client.responses, client.conversations
QUESTION = {"model": "plain", "input": "Where is order A1024?"}
FOLLOW_UP = {"model": "plain", "input": "Can I return it?"}


def retrieve():
    created = responses.create(**QUESTION, instructions="Be brief.", metadata={"desk": "7"})
    with responses.stream(response_id=created.id) as stream:
        streamed = stream.get_final_response()
    return {"same": responses.retrieve(created.id) == created, "streamed": streamed.output_text}


def delete():
    created = responses.create(**QUESTION)
    responses.delete(created.id)
    return {
        "retrieve": status(responses.retrieve, created.id),
        "delete": status(responses.delete, created.id),
        "continue": status(responses.create, **FOLLOW_UP, previous_response_id=created.id),
    }


def input_items():
    last = responses.create(**FOLLOW_UP, previous_response_id=responses.create(**QUESTION).id)
    return {
        "ascending": texts(responses.input_items.list(last.id, limit=1, order="asc")),
        "default": texts(responses.input_items.list(last.id, limit=2)),
    }


def conversation():
    created = conversations.create(metadata={"desk": "7"})
    conversations.update(created.id, metadata={"desk": "8"})
    updated = conversations.retrieve(created.id)
    return {
        "metadata": [created.metadata, updated.metadata],
        "deleted": conversations.delete(created.id).deleted,
        "retrieve": status(conversations.retrieve, created.id),
        "continue": status(responses.create, **QUESTION, conversation=created.id),
    }


def conversation_items():
    chat = conversations.create(items=[{"role": "user", "content": "My name is Ada."}]).id
    responses.create(**QUESTION, conversation=chat)
    [added] = conversations.items.create(chat, items=[{"role": "user", "content": "I live in Tainan."}]).data
    before = list(conversations.items.list(chat, limit=1, order="asc"))
    conversations.items.delete(before[0].id, conversation_id=chat)
    responses.create(**FOLLOW_UP, conversation=chat)
    return {
        "before": texts(before),
        "after": texts(conversations.items.list(chat, order="asc")),
        "added": texts([conversations.items.retrieve(added.id, conversation_id=chat)]),
        "deleted": status(conversations.items.retrieve, before[0].id, conversation_id=chat),
    }


def poll():
    response = responses.create(**QUESTION, background=True)
    running = response.status in ["queued", "in_progress"]
    while response.status in ["queued", "in_progress"]:
        time.sleep(0.05)
        response = responses.retrieve(response.id)
    return {"running": running, "status": response.status, "text": response.output_text}


def cancel():
    started = leave_after_a_delta()[0].response.id
    return [responses.cancel(started).status, responses.retrieve(started).status, responses.cancel(started).status]


def resume():
    events = leave_after_a_delta()
    events += responses.retrieve(events[0].response.id, stream=True, starting_after=events[-1].sequence_number)
    return {
        "numbers": [event.sequence_number for event in events],
        "deltas": [event.delta for event in events if event.type == "response.output_text.delta"],
        "last": events[-1].type,
    }


def compact():
    compacted = responses.compact(model="plain", previous_response_id=responses.create(**QUESTION).id)
    history = [*compacted.output, {"role": "user", "content": FOLLOW_UP["input"]}]
    text = responses.create(model="plain", input=history).output_text
    return {"types": [item.type for item in compacted.output], "text": text}


def idempotency():
    key = {"extra_headers": {"Idempotency-Key": "order-A1024"}}
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: responses.create(**QUESTION, **key), range(2)))
    with responses.stream(**QUESTION, **key) as stream:
        answers.append(stream.get_final_response())
    return {
        "ids": len({answer.id for answer in answers}),
        "texts": [answer.output_text for answer in answers],
        "other": status(responses.create, **FOLLOW_UP, **key),
    }


def models():
    return {"listed": sorted(model.id for model in client.models.list()), "one": client.models.retrieve("agent").id}


def leave_after_a_delta():
    events = []
    with responses.create(**QUESTION, background=True, stream=True) as stream:
        for event in stream:
            events.append(event)
            if event.type == "response.output_text.delta":
                break
    return events


def texts(items):
    return [item.content[0].text for item in items]


def status(request, *arguments, **options):
    try:
        request(*arguments, **options)
    except APIStatusError as error:
        return error.status_code
    return 200


print(json.dumps(globals()[sys.argv[1]]()))
