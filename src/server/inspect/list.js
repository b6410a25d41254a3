// The list of recent requests.

import { byId, element } from "./dom.js";

const GOOD_OUTCOMES = ["running", "completed", "incomplete", "replayed"];

// Rows are kept from poll to poll, or a click or the keyboard's focus could be lost.
let rows = new Map();

export function showList(turns, selected) {
  const earlier = rows;
  rows = new Map();
  const row = (key, make) => rows.set(key, earlier.get(key) ?? make()).get(key);
  const link = (turn) => fill(row(turn.id, () => emptyLink(turn.id)), turn, turn.id === selected);

  if (byId("grouped").checked) {
    for (const [name, group] of Map.groupBy(turns, conversationOf)) {
      row(name, () => element("h3", {}, name));
      group.forEach(link);
    }
  } else {
    turns.forEach(link);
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
function conversationOf({ chat, conversation, vendor_conversation }) {
  if (chat) return `Chat ${chat}`;
  return conversation ?? (vendor_conversation ? `At the vendor: ${vendor_conversation}` : "No conversation");
}

function emptyLink(id) {
  return element("a", { href: `#${id}` }, element("span", {}), element("q", {}), element("small", {}));
}

function fill(link, { model, method, path, status, outcome, excerpt, thread, started_at }, isSelected) {
  const state = outcome ?? (status >= 400 ? String(status) : "running");
  const [title, quote, details] = link.children;
  link.className = GOOD_OUTCOMES.includes(state) ? state : "failed";
  link.ariaCurrent = isSelected ? "true" : null;
  title.textContent = `${model ?? (path ? `${method} ${path}` : "–")} · ${state}`;
  quote.textContent = excerpt ?? "";
  details.textContent = [new Date(started_at).toLocaleTimeString(), thread].filter(Boolean).join(" · ");
}
