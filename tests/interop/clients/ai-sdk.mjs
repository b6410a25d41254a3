import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";
import { getOrder, instructions, mode, questions, store, streamed } from "./shop.mjs";

const tools = { get_order: tool({ inputSchema: z.object({ order_id: z.string() }), execute: getOrder }) };
const state = { ...store };
if (mode.has("conversation")) state.conversation = (await new OpenAI().conversations.create()).id;

async function respond(messages, extra) {
  const providerOptions = { openai: { ...state, ...extra } };
  const request = { model: openai("plain"), instructions, messages, tools, stopWhen: isStepCount(5), providerOptions };
  if (!streamed) return generateText(request);
  const result = streamText({ ...request, onError() {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result;
}

let history = [];
for (const content of questions) {
  if (history.length && mode.has("compaction_trigger")) {
    history = await (await respond(history, { compactionTrigger: true })).responseMessages;
  }
  const messages = [...history, { role: "user", content }];
  const result = await respond(messages);
  console.log(await result.text);
  if (mode.has("previous_response_id")) state.previousResponseId = (await result.providerMetadata).openai.responseId;
  else if (!mode.has("conversation")) history = [...messages, ...(await result.responseMessages)];
}
