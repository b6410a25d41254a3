// A server on the official TypeScript SDK that keeps a basket in each session, and closes a slow call's stream for polling.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";

import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const text = (text) => ({ content: [{ type: "text", text }] });
const sessions = new Map();

async function openSession() {
  const server = new McpServer({ name: "desk", version: "1" });
  const basket = [];
  server.registerTool("add", { inputSchema: { item: z.string() } }, ({ item }) => {
    basket.push(item);
    return text(basket.join(" "));
  });
  server.registerTool("report", { inputSchema: { wait: z.number() } }, async ({ wait }, { closeSSEStream }) => {
    await setTimeout(50);
    closeSSEStream();
    await setTimeout(wait);
    return text("the report");
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    eventStore: new InMemoryEventStore(),
    retryInterval: 200,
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
