// The mode is the provider: `openai` or `compatible`.

import { openai } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";
import { getOrder, instructions, mode, questions, streamed } from "./shop.mjs";

const compatible = createOpenAICompatible({ name: "bridge", baseURL: process.env.BRIDGE_URL });
const model = mode.has("compatible") ? compatible("plain") : openai.chat("plain");
const tools = { get_order: tool({ inputSchema: z.object({ order_id: z.string() }), execute: getOrder }) };

async function respond(messages) {
  const request = { model, instructions, messages, tools, stopWhen: isStepCount(5) };
  if (!streamed) return generateText(request);
  const result = streamText({ ...request, onError() {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result;
}

const messages = [];
for (const content of questions) {
  messages.push({ role: "user", content });
  const result = await respond(messages);
  messages.push(...(await result.responseMessages));
  console.log(await result.text);
}
