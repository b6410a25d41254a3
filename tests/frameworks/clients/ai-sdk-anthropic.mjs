import { createAnthropic } from "@ai-sdk/anthropic";
import { ToolLoopAgent, tool } from "ai";
import { z } from "zod";
import { getOrder, instructions, questions, streamed } from "./shop.mjs";

const model = createAnthropic()("maiagent");
const tools = { get_order: tool({ inputSchema: z.object({ order_id: z.string() }), execute: getOrder }) };
const agent = new ToolLoopAgent({ model, instructions, tools });

const messages = [];
for (const content of questions) {
  messages.push({ role: "user", content });
  const result = await (streamed ? agent.stream({ messages }) : agent.generate({ messages }));
  messages.push(...(await result.responseMessages));
  console.log(await result.text);
}
