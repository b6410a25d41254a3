import { setTimeout } from "node:timers/promises";
import OpenAI from "openai";
import { ResponsesWS } from "openai/resources/responses/ws";
import { getOrder, instructions, mode, questions, store, streamed } from "./shop.mjs";

const client = new OpenAI();
const parameters = { type: "object", properties: { order_id: { type: "string" } } };
const tools = [{ type: "function", name: "get_order", parameters }];
const options = { model: "plain", instructions, tools, ...store };
if (mode.has("conversation")) options.conversation = (await client.conversations.create()).id;
if (mode.has("background")) options.background = true;
const socket = mode.has("websocket") ? new ResponsesWS(client) : null;

async function respond(request) {
  if (socket) {
    socket.send({ type: "response.create", ...request });
    return (await socket.emitted("response.completed")).response;
  }
  if (streamed) return client.responses.stream(request).finalResponse();
  let response = await client.responses.create(request);
  while (["queued", "in_progress"].includes(response.status)) {
    await setTimeout(50);
    response = await client.responses.retrieve(response.id);
  }
  if (response.error) throw new Error(response.error.message);
  return response;
}

let history = [];
for (const content of questions) {
  if (history.length && mode.has("compact")) {
    history = (await client.responses.compact({ model: "plain", instructions, input: history })).output;
  }
  let news = [{ role: "user", content }];
  let response;
  while (news.length) {
    response = await respond({ input: [...history, ...news], ...options });
    if (mode.has("previous_response_id")) options.previous_response_id = response.id;
    else if (!mode.has("conversation")) history.push(...news, ...response.output);
    const calls = response.output.filter((item) => item.type === "function_call");
    news = calls.map(({ call_id, arguments: json }) => ({
      type: "function_call_output",
      call_id,
      output: getOrder(JSON.parse(json)),
    }));
  }
  console.log(response.output[0].content[0].text);
}
socket?.close();
