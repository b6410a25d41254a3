import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { z } from "zod";
import { getOrder, instructions, questions, streamed } from "./shop.mjs";

const inputSchema = z.object({ order_id: z.string() });
const tools = { get_order: createTool({ id: "get_order", description: "Looks up an order.", inputSchema, execute: getOrder }) };
const model = { id: "bridge/maiagent", url: process.env.OPENAI_BASE_URL, apiKey: "unused" };
const agent = new Agent({ id: "shop", name: "Shop", instructions, model, tools });

const messages = [];
for (const content of questions) {
  messages.push({ role: "user", content });
  const result = streamed ? await (await agent.stream(messages)).getFullOutput() : await agent.generate(messages);
  messages.push(...result.response.messages);
  console.log(result.steps.at(-1).text);
}
