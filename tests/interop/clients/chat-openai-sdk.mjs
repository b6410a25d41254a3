// The mode is the method to call: `create`, `stream` or `parse`.

import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { ChatCompletionStream } from "openai/lib/ChatCompletionStream";
import { z } from "zod";
import { getOrder, instructions, mode, questions, streamed } from "./shop.mjs";

const { completions } = new OpenAI().chat;
const tools = [zodFunction({ name: "get_order", parameters: z.object({ order_id: z.string() }) })];
const answerFormat = zodResponseFormat(z.object({ text: z.string() }), "answer");

async function complete(request) {
  if (mode.has("parse")) return completions.parse({ ...request, response_format: answerFormat });
  if (mode.has("stream")) return completions.stream(request).finalChatCompletion();
  if (!streamed) return completions.create(request);
  const chunks = await completions.create({ ...request, stream: true });
  return ChatCompletionStream.fromReadableStream(chunks.toReadableStream()).finalChatCompletion();
}

const messages = [{ role: "system", content: instructions }];
for (const content of questions) {
  messages.push({ role: "user", content });
  let message;
  do {
    const completion = await complete({ model: "plain", messages, tools });
    message = completion.choices[0].message;
    // Applications send the SDK's own object back, with every field that the SDK added to it.
    messages.push(message);
    for (const call of message.tool_calls ?? []) {
      const result = getOrder(JSON.parse(call.function.arguments));
      messages.push({ role: "tool", tool_call_id: call.id, content: result });
    }
  } while (message.tool_calls?.length);
  console.log(mode.has("parse") ? message.parsed.text : message.content);
}
