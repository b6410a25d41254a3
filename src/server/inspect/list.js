// The list of recent requests.

import { byId, element, setText } from "./dom.js";

const GOOD_OUTCOMES = ["running", "completed", "incomplete", "replayed"];
const APIS = [
  { path: /\/responses\b/, name: "Responses", idPrefix: "resp_" },
  { path: /\/chat\/+completions\b/, name: "Chat Completions", idPrefix: "chatcmpl-" },
  { path: /\/messages\b/, name: "Messages", idPrefix: "msg_" },
  { path: /\/embeddings\b/, name: "Embeddings" },
];

// An Azure path has the model's name first, which could be any word.
export const apiOf = ({ path = "/responses" }) => APIS.find((api) => api.path.test(path.replace(/deployments\/[^/]*/, "")));

export function stateOf({ outcome, status }) {
  const name = outcome ?? (status >= 400 ? String(status) : "running");
  return { name, className: GOOD_OUTCOMES.includes(name) ? name : "failed" };
}

// Rows are kept from poll to poll, or a click or the keyboard's focus could be lost.
let rows = new Map();

export function showList(turns, chosenId) {
  const earlier = rows;
  rows = new Map();
  const row = (key, make) => rows.set(key, earlier.get(key) ?? make()).get(key);
  // The list is one stop for the Tab key, and the arrows move inside it.
  const tabStop = turns.some((turn) => turn.id === chosenId) ? chosenId : turns[0]?.id;
  const addLink = (turn) => {
    const link = row(turn.id, () => emptyLink(turn.id));
    link.ariaCurrent = turn.id === chosenId ? "true" : null;
    link.tabIndex = turn.id === tabStop ? 0 : -1;
    fill(link, turn);
  };

  if (byId("grouped").checked) {
    for (const [key, group] of Map.groupBy(turns, (turn) => JSON.stringify(groupOf(turn)))) {
      const name = groupOf(group[0]).filter(Boolean).join(" · ");
      row(key, () => element("h3", { title: name }, name));
      group.forEach(addLink);
    }
  } else {
    turns.forEach(addLink);
  }
  for (const [key, node] of earlier) {
    if (!rows.has(key)) node.remove();
  }
  [...rows.values()].forEach((node, index) => {
    const current = byId("turns").children[index];
    if (current !== node) byId("turns").insertBefore(node, current ?? null);
  });
}

// A chat that is not stored has no conversation here, but it has an id of its own or one at the vendor.
function groupOf({ tenant, chat, conversation, vendor_conversation }) {
  if (chat) return [tenant, `Chat ${chat}`];
  return [tenant, conversation ?? (vendor_conversation ? `At the vendor: ${vendor_conversation}` : "No conversation")];
}

function emptyLink(id) {
  const parts = ["span", "q", "samp"].map((tag) => element(tag, {}));
  const details = element("small", {}, "", element("em", {}));
  return element("a", { href: `#${id}` }, ...parts, details);
}

function fill(link, turn) {
  const { model, serving_model = model, method, path, excerpt = "", found = "", thread, started_at } = turn;
  const state = stateOf(turn);
  const models = serving_model === model ? model : `${model} → ${serving_model}`;
  const [title, quote, match, details] = link.children;
  link.className = state.className;
  setText(title, `${models ?? (path ? `${method} ${path}` : "–")} · ${state.name}`);
  setText(quote, excerpt);
  setText(match, found === excerpt ? "" : found);
  const [timeAndApi, threadName] = details.childNodes;
  setText(timeAndApi, [new Date(started_at).toLocaleTimeString(), apiOf(turn)?.name].filter(Boolean).join(" · "));
  setText(threadName, thread ? ` · ${thread}` : "");
  threadName.className = thread ?? "";
}
