// The routes beside `create`. Runs the function that its argument names, and prints what that saw as JSON.

import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import OpenAI from "openai";

const { responses, conversations, models } = new OpenAI();
const question = { model: "plain", input: "Where is order A1024?" };
const followUp = { model: "plain", input: "Can I return it?" };

const scenes = {
  async retrieve() {
    const created = await responses.create({ ...question, instructions: "Be brief.", metadata: { desk: "7" } });
    const streamed = await responses.stream({ response_id: created.id }).finalResponse();
    return { same: isDeepStrictEqual(await responses.retrieve(created.id), created), streamed: textOf(streamed) };
  },

  async delete() {
    const { id } = await responses.create(question);
    await responses.delete(id);
    return {
      retrieve: await status(responses.retrieve(id)),
      delete: await status(responses.delete(id)),
      continue: await status(responses.create({ ...followUp, previous_response_id: id })),
    };
  },

  async input_items() {
    const { id } = await responses.create({ ...followUp, previous_response_id: (await responses.create(question)).id });
    return {
      ascending: await texts(responses.inputItems.list(id, { limit: 1, order: "asc" })),
      default: await texts(responses.inputItems.list(id, { limit: 2 })),
    };
  },

  async conversation() {
    const { id, metadata } = await conversations.create({ metadata: { desk: "7" } });
    await conversations.update(id, { metadata: { desk: "8" } });
    return {
      metadata: [metadata, (await conversations.retrieve(id)).metadata],
      deleted: (await conversations.delete(id)).deleted,
      retrieve: await status(conversations.retrieve(id)),
      continue: await status(responses.create({ ...question, conversation: id })),
    };
  },

  async conversation_items() {
    const { id } = await conversations.create({ items: [{ role: "user", content: "My name is Ada." }] });
    const within = { conversation_id: id };
    await responses.create({ ...question, conversation: id });
    const added = await conversations.items.create(id, { items: [{ role: "user", content: "I live in Tainan." }] });
    const before = await Array.fromAsync(conversations.items.list(id, { limit: 1, order: "asc" }));
    await conversations.items.delete(before[0].id, within);
    await responses.create({ ...followUp, conversation: id });
    return {
      before: await texts(before),
      after: await texts(conversations.items.list(id, { order: "asc" })),
      added: await texts([await conversations.items.retrieve(added.data[0].id, within)]),
      deleted: await status(conversations.items.retrieve(before[0].id, within)),
    };
  },

  async poll() {
    let response = await responses.create({ ...question, background: true });
    const running = ["queued", "in_progress"].includes(response.status);
    while (["queued", "in_progress"].includes(response.status)) {
      await setTimeout(50);
      response = await responses.retrieve(response.id);
    }
    return { running, status: response.status, text: response.output_text };
  },

  async cancel() {
    const { id } = (await leaveAfterADelta())[0].response;
    const seen = [await responses.cancel(id), await responses.retrieve(id), await responses.cancel(id)];
    return seen.map((response) => response.status);
  },

  async resume() {
    const events = await leaveAfterADelta();
    const from = { stream: true, starting_after: events.at(-1).sequence_number };
    events.push(...(await Array.fromAsync(await responses.retrieve(events[0].response.id, from))));
    return {
      numbers: events.map((event) => event.sequence_number),
      deltas: events.filter((event) => event.type === "response.output_text.delta").map((event) => event.delta),
      last: events.at(-1).type,
    };
  },

  async compact() {
    const { id } = await responses.create(question);
    const { output } = await responses.compact({ model: "plain", previous_response_id: id });
    const input = [...output, { role: "user", content: followUp.input }];
    const answer = await responses.create({ model: "plain", input });
    return { types: output.map((item) => item.type), text: answer.output_text };
  },

  async idempotency() {
    const key = { headers: { "Idempotency-Key": "order-A1024" } };
    const answers = await Promise.all([responses.create(question, key), responses.create(question, key)]);
    answers.push(await responses.stream(question, key).finalResponse());
    return {
      ids: new Set(answers.map((answer) => answer.id)).size,
      texts: answers.map(textOf),
      other: await status(responses.create(followUp, key)),
    };
  },

  async models() {
    const listed = await Array.fromAsync(models.list(), (model) => model.id);
    return { listed: listed.sort(), one: (await models.retrieve("agent")).id };
  },
};

async function leaveAfterADelta() {
  const events = [];
  for await (const event of await responses.create({ ...question, background: true, stream: true })) {
    events.push(event);
    if (event.type === "response.output_text.delta") break;
  }
  return events;
}

const textOf = (response) => response.output[0].content[0].text;
const texts = (items) => Array.fromAsync(items, (item) => item.content[0].text);
const status = (request) => request.then(() => 200).catch((error) => error.status);

console.log(JSON.stringify(await scenes[process.argv[2]]()));
