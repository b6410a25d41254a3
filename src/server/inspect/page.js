// Lists the latest turns and shows one. All text enters the page as text nodes.

const POLL_MS = 700;
const FACTS = {
  model: "Model", backend: "Backend", tenant: "Tenant", outcome: "Outcome", thread: "Thread", corrections: "Corrections",
  first_token_ms: "First token", duration_ms: "Duration", response_id: "Response",
};
// Ids and counters would fill an event's one line before its substance.
const BOOKKEEPING = /(?<=[{,]\s*)(?:"(?:type|object|id|sequence_number|\w+(?:_id|Id|_index|_at))":\s*(?:"[^"]*"|\w+),\s*)+/g;

const byId = (id) => document.getElementById(id);
const millis = (ms) => `${ms.toFixed(1)} ms`;
// What is on the page already is left in place, so that selections and open notes survive each poll.
const shown = { id: null, notes: 0, hasEnded: false };
let key = "";
let refreshing = Promise.resolve();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function load(path) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const reply = await fetch(`/inspect/${path}`, { headers }).catch(() => Promise.reject(new Error("The bridge does not answer.")));
  byId("login").hidden = reply.status !== 401;
  if (reply.status === 401) throw new Error(key ? "That is not the inspector's key." : "");
  const body = await reply.json();
  if (!reply.ok) throw new Error(`Cannot load: ${body.error.message}.`);
  return body;
}

// One at a time, so that a late reply cannot undo a newer choice.
function refresh() {
  refreshing = refreshing.then(update).catch((error) => error.message).then((status) => {
    if (byId("status").textContent !== status) byId("status").textContent = status;
  });
  return refreshing;
}

// Returns what the status line should say.
async function update() {
  const { demo, turns } = await load("turns");
  const pinned = location.hash.slice(1);
  const id = pinned || turns[0]?.id;
  byId("demo").hidden = !demo;
  byId("follow").hidden = !pinned;
  showList(turns, id);
  if (!turns.some((turn) => turn.id === id)) {
    byId("turn").hidden = id !== shown.id;
    return id ? "The chosen turn is no longer among the latest." : "No turns yet. They appear here as they run.";
  }
  if (id !== shown.id || !shown.hasEnded) showTurn(await load(`turns/${id}`));
  byId("turn").hidden = false;
  return "";
}

// Links are kept from poll to poll, or a click or the keyboard's focus could be lost.
function showList(turns, selected) {
  const links = new Map([...byId("turns").children].map((link) => [link.hash.slice(1), link]));
  for (const { id, model = "–", outcome = "running", thread, started_at } of turns.toReversed()) {
    const link = links.get(id) ?? element("a", { href: `#${id}` }, element("span", {}), element("small", {}));
    if (!links.delete(id)) byId("turns").prepend(link);
    link.className = ["running", "completed", "incomplete"].includes(outcome) ? outcome : "failed";
    link.ariaCurrent = id === selected ? "true" : null;
    link.firstChild.textContent = `${model} · ${outcome}`;
    link.lastChild.textContent = [new Date(started_at).toLocaleTimeString(), thread].filter(Boolean).join(" · ");
  }
  links.forEach((link) => link.remove());
}

function showTurn({ facts, notes, omitted }) {
  if (facts.id !== shown.id) {
    Object.assign(shown, { id: facts.id, notes: 0 });
    for (const part of ["decisions", "from_client", "to_vendor", "events"]) byId(part).replaceChildren();
  }
  byId("facts").replaceChildren(...Object.entries(FACTS).filter(([name]) => facts[name] != null).map(([name, label]) => {
    const value = name.endsWith("_ms") ? millis(facts[name]) : facts[name];
    return element("div", {}, element("dt", {}, label), element("dd", {}, value));
  }));
  byId("caveat").textContent = [
    !facts.keeps_content && "This turn has store: false, so its content is not kept.",
    facts.stream === false && "The client got the answer as one body.",
    omitted > 0 && `${omitted} later notes had no room.`,
  ].filter(Boolean).join(" ");
  notes.slice(shown.notes).forEach(addNote);
  Object.assign(shown, { notes: Math.max(shown.notes, notes.length), hasEnded: "outcome" in facts });
}

function addNote(note) {
  if (note.lane !== "from_vendor" && note.lane !== "to_client") {
    return byId(note.lane === "decision" ? "decisions" : note.lane).append(noteElement(note, true));
  }
  // A row has what the vendor said, and beside it the events that came of that.
  const events = byId("events");
  const isVendors = note.lane === "from_vendor";
  if (!events.lastChild || (isVendors && events.lastChild.lastChild.hasChildNodes())) {
    events.append(element("div", { className: "pair" }, element("div", {}), element("div", {})));
  }
  events.lastChild.children[isVendors ? 0 : 1].append(noteElement(note, false));
}

function noteElement({ at_ms, title, content }, open) {
  const time = element("time", {}, millis(at_ms));
  if (!content) return element("div", { className: "bare" }, time, title);
  const gist = content.slice(0, 1000).replace(BOOKKEEPING, "…").slice(0, 200);
  const summary = element("summary", { title }, time, title, element("small", {}, gist));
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

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  refresh();
});
addEventListener("hashchange", refresh);
// Someone who is reading a turn should not lose it to the next one.
for (const touch of ["pointerdown", "keydown", "wheel"]) {
  byId("turn").addEventListener(touch, () => location.hash || history.replaceState(null, "", `#${shown.id}`), { passive: true });
}

for (;;) {
  if (byId("login").hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
