// The tools of examples/orders/server.py on the official TypeScript SDK, with sessions.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const orders = { A1024: "has shipped, and arrives on Friday", B2048: "is being packed" };
const status = ({ order_id }) => ({ content: [{ type: "text", text: `${order_id} ${orders[order_id]}.` }] });
const sessions = new Map();

async function openSession() {
  const server = new McpServer({ name: "orders", version: "1" });
  const inputSchema = { order_id: z.string() };
  server.registerTool("get_order", { description: "Look up an order.", inputSchema, annotations: { readOnlyHint: true } }, status);
  server.registerTool("refund", { description: "Refund an order.", inputSchema }, ({ order_id }) => {
    orders[order_id] = "has been refunded";
    return status({ order_id });
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const id = request.headers["mcp-session-id"];
  const transport = id ? sessions.get(id) : await openSession();
  if (!transport) return response.writeHead(404).end();
  await transport.handleRequest(request, response);
}).listen(Number(process.argv.at(-1)), "127.0.0.1");
