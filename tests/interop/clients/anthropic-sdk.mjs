// The mode is the method to call: `create` or `stream`.

import Anthropic from "@anthropic-ai/sdk";
import { getOrder, instructions, mode, questions } from "./shop.mjs";

const client = new Anthropic();
const tools = [{ name: "get_order", input_schema: { type: "object", properties: { order_id: { type: "string" } } } }];

const messages = [];
for (const content of questions) {
  messages.push({ role: "user", content });
  let message;
  do {
    const request = { model: "plain", max_tokens: 1024, system: instructions, messages, tools };
    message = await (mode.has("stream") ? client.messages.stream(request).finalMessage() : client.messages.create(request));
    messages.push({ role: "assistant", content: message.content });
    for (const call of message.content.filter((block) => block.type === "tool_use")) {
      const result = { type: "tool_result", tool_use_id: call.id, content: getOrder(call.input) };
      messages.push({ role: "user", content: [result] });
    }
  } while (message.stop_reason === "tool_use");
  console.log(message.content[0].text);
}
