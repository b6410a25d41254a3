// The notes of one request: decisions, calls, bodies and events.

import { byId, count, element } from "./dom.js";
import { chunks, isJson, readable, withCharacters } from "./text.js";

const SECTIONS = {
  decision: "decisions", tool: "tools", headers: "from_client", from_client: "from_client", to_vendor: "to_vendor",
  response: "response",
};
// The one-line preview of an event leaves out its ids and counters, which would fill it.
const BOOKKEEPING = /(?<=[{,]\s*)(?:"(?:type|object|id|created|model|index|sequence_number|\w+(?:_id|Id|_index|_at))":\s*(?:"[^"]*"|\w+),\s*)+/g;
const CHANGES = { hidden: "secrets hidden", replaced: "not UTF-8", shortened: "shortened" };

export const millis = (ms) => `${ms.toFixed(1)} ms`;

// What is on the page already is left in place, so that selections and open notes survive each poll.
let recording, lastNote, lastEvent, calls;

export function clearNotes() {
  recording = { facts: {}, notes: [], omitted: 0 };
  lastNote = -1;
  calls = new Map();
  for (const section of Object.values(SECTIONS)) byId(section).replaceChildren();
  clearEvents();
}

export function showNotes(latest) {
  if (latest.omitted !== recording.omitted) clearEvents();
  recording = latest;
  for (const note of recording.notes.filter((note) => note.number > lastNote && note.direction in SECTIONS)) {
    // A good reply's body only repeats the answer.
    const isOpen = note.direction !== "response" || recording.facts.status >= 400;
    const parent = note.call_id ? callElement(note.call_id) : byId(SECTIONS[note.direction]);
    parent.append(noteElement(note, isOpen));
    lastNote = note.number;
  }
  byId("streams").hidden = recording.notes.every((note) => note.direction in SECTIONS);
  showEvents();
}

function callElement(id) {
  if (!calls.has(id)) {
    calls.set(id, element("div", { className: "pair" }));
    byId("tools").append(element("div", { className: "call" }, element("code", {}, id), calls.get(id)));
  }
  return calls.get(id);
}

function clearEvents() {
  lastEvent = -1;
  byId("events").replaceChildren();
}

// A row has what the vendor said, and beside it the events that came of that.
function showEvents() {
  if (!byId("streams").open) return;
  const events = byId("events");
  for (const note of recording.notes.filter((note) => note.number > lastEvent)) {
    const gap = note.number - lastEvent - 1;
    lastEvent = note.number;
    if (gap > 0) events.append(element("p", { className: "gap" }, `${count(gap, "note")} left out`));
    if (note.direction in SECTIONS) continue;
    const isVendors = note.direction === "from_vendor";
    if (events.lastChild?.className !== "pair" || (isVendors && events.lastChild.lastChild.hasChildNodes())) {
      events.append(element("div", { className: "pair" }, element("div", {}), element("div", {})));
    }
    events.lastChild.children[isVendors ? 0 : 1].append(noteElement(note, false));
  }
}

function noteElement({ at_ms, direction, turn, title, content, changes = [] }, open) {
  const choice = recording.facts.turns > 1 && turn != null ? `Choice ${turn}: ` : "";
  const remarks = changes.map((change) => ` (${CHANGES[change]})`).join("");
  const heading = [element("time", {}, millis(at_ms)), element("span", {}, choice + title + remarks)];
  if (!content) return element("div", { className: "bare" }, ...heading);

  const start = content.slice(0, 1000);
  const gist = (isJson(start) ? withCharacters(start).replace(BOOKKEEPING, "…") : start).slice(0, 200);
  const note = element("details", { open }, element("summary", { title }, ...heading, element("small", {}, gist)));
  // A decision quotes the JSON of calls among its own words.
  const text = () => (direction === "decision" ? withCharacters(content) : readable(content));
  const addContent = () => note.append(element("pre", {}, ...chunks(text())));
  if (open) addContent();
  else note.addEventListener("toggle", addContent, { once: true });
  return note;
}

clearNotes();
byId("streams").addEventListener("toggle", showEvents);
