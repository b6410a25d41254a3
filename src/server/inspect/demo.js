// Plays the application's part in the demo's tool loop.

import { bearer, byId } from "./dom.js";

const GET_ORDER = {
  type: "function",
  name: "get_order",
  description: "Look up an order.",
  parameters: { type: "object", properties: { order_id: { type: "string" } }, required: ["order_id"] },
};

async function turn(body) {
  const reply = await fetch("/v1/responses", {
    method: "POST",
    headers: { authorization: bearer(byId("client-key").value.trim()) },
    body: JSON.stringify({ model: "demo", stream: true, ...body }),
  });
  if (reply.status === 401) byId("client-key-field").hidden = false;
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  const { response } = JSON.parse((await reply.text()).match(/^data: \{[^\n]*/gm).at(-1).slice("data: ".length));
  if (response.error) throw new Error(response.error.message);
  return response;
}

async function toolLoop(question) {
  let response = await turn({ input: question, tools: [GET_ORDER] });
  const call = response.output.find((item) => item.type === "function_call");
  if (call) {
    const output = `${JSON.parse(call.arguments).order_id} has shipped and arrives on Friday.`;
    const input = [{ type: "function_call_output", call_id: call.call_id, output }];
    response = await turn({ previous_response_id: response.id, input });
  }
  return response.output[0].content[0].text;
}

byId("demo").addEventListener("submit", async (event) => {
  event.preventDefault();
  // Without a selection, the page follows the latest turn.
  location.hash = "";
  byId("demo-answer").textContent = await toolLoop(byId("demo-question").value).catch((error) => `Failed: ${error.message}`);
});
