// One request: its facts, what the bridge decided, and what went in and out.

import { byId, element } from "./dom.js";

const FACTS = {
  status: "Status", outcome: "Outcome", param: "Field", model: "Model", backend: "Backend", tenant: "Tenant",
  thread: "Thread", corrections: "Corrections", first_token_ms: "First token", duration_ms: "Duration",
  id: "Request", response_id: "Response", conversation: "Conversation",
};
const PARTS = { decision: "decisions", tool: "tools", from_client: "from_client", to_vendor: "to_vendor", response: "response" };
// Ids and counters would fill an event's one line before its substance.
const BOOKKEEPING = /(?<=[{,]\s*)(?:"(?:type|object|id|sequence_number|\w+(?:_id|Id|_index|_at))":\s*(?:"[^"]*"|\w+),\s*)+/g;

const millis = (ms) => `${ms.toFixed(1)} ms`;

// What is on the page already is left in place, so that selections and open notes survive each poll.
export const shown = { id: null, revision: 0, lastNote: -1, omitted: 0, curl: null };

export function showTurn({ facts, notes, omitted }) {
  if (facts.id !== shown.id) {
    byId("turn").scrollTop = 0;
    byId("copied").textContent = "";
  }
  if (facts.id !== shown.id || omitted !== shown.omitted) {
    shown.lastNote = -1;
    for (const part of [...Object.values(PARTS), "events"]) byId(part).replaceChildren();
  }
  byId("facts").replaceChildren(...Object.entries(FACTS).filter(([name]) => facts[name] != null).map(([name, label]) => {
    const value = name.endsWith("_ms") ? millis(facts[name]) : facts[name];
    return element("div", {}, element("dt", {}, label), element("dd", {}, value));
  }));
  byId("caveat").textContent = caveats(facts, omitted).filter(Boolean).join(" ");

  for (const note of notes.filter((note) => note.number > shown.lastNote)) {
    const gap = note.number - shown.lastNote - 1;
    if (gap > 0) byId("events").append(element("p", { className: "gap" }, `${gap} note(s) left out`));
    addNote(note);
    shown.lastNote = note.number;
  }
  Object.assign(shown, { id: facts.id, revision: facts.revision, omitted, curl: curl(facts, notes) });
  byId("copy").hidden = !shown.curl;
}

function caveats({ keeps_content, delivery, background, status }, omitted) {
  return [
    !keeps_content && "The content of a compaction, or of a turn with store: false, is not kept.",
    delivery === "body" && `The client got one body, with the status ${status}.`,
    delivery === "body" && background && "The turn ran in the background, and its events were stored for later.",
    delivery === "socket" && "The client is on a WebSocket.",
    omitted > 0 && `${omitted} notes from the middle had no room.`,
  ];
}

// Returns null unless the request can be repeated as it was sent.
function curl({ method, path, keeps_content }, notes) {
  const request = notes.find((note) => note.lane === "from_client");
  if (!path || !keeps_content || !request?.content || request.is_shortened) return null;
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // A long body would pass the limit on one argument, so it goes through the shell's own printf.
  return [
    `printf '%s' ${quoted(request.content)} |`,
    `  curl -X ${quoted(method)} ${quoted(location.origin + path)} \\`,
    `    -H "Authorization: Bearer $BRIDGE_API_KEY" -H 'Content-Type: application/json' --data-binary @-`,
  ].join("\n");
}

function addNote(note) {
  if (note.lane in PARTS) return byId(PARTS[note.lane]).append(noteElement(note, true));
  // A row has what the vendor said, and beside it the events that came of that.
  const events = byId("events");
  const isVendors = note.lane === "from_vendor";
  if (events.lastChild?.className !== "pair" || (isVendors && events.lastChild.lastChild.hasChildNodes())) {
    events.append(element("div", { className: "pair" }, element("div", {}), element("div", {})));
  }
  events.lastChild.children[isVendors ? 0 : 1].append(noteElement(note, false));
}

function noteElement({ at_ms, title, content, is_shortened }, open) {
  const time = element("time", {}, millis(at_ms));
  if (!content) return element("div", { className: "bare" }, time, title);
  const gist = content.slice(0, 1000).replace(BOOKKEEPING, "…").slice(0, 200);
  const summary = element("summary", { title }, time, is_shortened ? `${title} (shortened)` : title, element("small", {}, gist));
  return element("details", { open }, summary, element("pre", {}, content.startsWith("{") ? indented(content) : content));
}

// JSON.parse would round large numbers, and refuse a text that was cut.
function indented(json) {
  let depth = 0;
  const line = (step) => "\n" + "  ".repeat(Math.min(Math.max((depth += step), 0), 40));
  const spread = json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|\s*[{}[\],:]\s*/g, (match) => {
    const token = match.startsWith('"') ? match : match.trim();
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token;
  });
  // One short member needs no lines of its own.
  return spread.replace(/([{[])\n *([^\n]{1,40})\n *([}\]])/g, "$1$2$3");
}

byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(shown.curl);
    byId("copied").textContent = "Copied.";
  } catch {
    // Browsers lend the clipboard only to HTTPS pages and to localhost.
    byId("copied").replaceChildren(element("pre", {}, shown.curl));
  }
});
