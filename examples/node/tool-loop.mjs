// A tool loop with the official OpenAI SDK. Only `baseURL` points at the bridge.
//
// Start `responses-bridge demo`, then:
//
//     npm install
//     node tool-loop.mjs [--stream] [--continue-by previous_response_id|conversation|replay]

import { parseArgs } from "node:util";
import OpenAI from "openai";

const client = new OpenAI({
  baseURL: process.env.BRIDGE_URL ?? "http://127.0.0.1:8080/v1",
  apiKey: process.env.BRIDGE_API_KEY ?? "unused",
});
const model = process.env.BRIDGE_MODEL ?? "demo";
const { values: options } = parseArgs({
  options: { stream: { type: "boolean" }, "continue-by": { type: "string", default: "previous_response_id" } },
});

const tools = [
  {
    type: "function",
    name: "get_order",
    description: "Look up an order's shipping status.",
    strict: true,
    parameters: {
      type: "object",
      properties: { order_id: { type: "string" } },
      required: ["order_id"],
      additionalProperties: false,
    },
  },
];

function getOrder({ order_id }) {
  return { order_id, status: "shipped", arrives: "Friday" };
}

async function ask(request) {
  if (!options.stream) {
    const response = await client.responses.create({ model, ...request });
    process.stdout.write(response.output_text);
    return response;
  }
  const events = client.responses.stream({ model, ...request });
  events.on("response.output_text.delta", ({ delta }) => process.stdout.write(delta));
  return events.finalResponse();
}

const history = [{ role: "user", content: "When will order A1024 arrive?" }];
let response = await ask({ input: history, tools });

for (;;) {
  const calls = response.output.filter((item) => item.type === "function_call");
  if (calls.length === 0) break;
  const outputs = calls.map((call) => {
    console.log(`[${call.name} ${call.arguments}]`);
    const result = getOrder(JSON.parse(call.arguments));
    return { type: "function_call_output", call_id: call.call_id, output: JSON.stringify(result) };
  });

  // By id, the bridge remembers the tools. A replay brings everything again.
  if (options["continue-by"] === "replay") {
    history.push(...response.output, ...outputs);
    response = await ask({ input: history, tools, store: false });
  } else if (options["continue-by"] === "conversation") {
    response = await ask({ input: outputs, conversation: response.conversation.id });
  } else {
    response = await ask({ input: outputs, previous_response_id: response.id });
  }
}
console.log();
