// One request: its facts, its question and its answer.

import { offerCopies } from "./copy.js";
import { byId, count, element, setText } from "./dom.js";
import { apiOf, stateOf } from "./list.js";
import { clearNotes, millis, showNotes } from "./notes.js";
import { chunks, readable } from "./text.js";

export const shown = { id: null, revision: 0 };

// What each element was last made from, so that one which has not changed keeps its selection.
const sources = new WeakMap();

export function clearTurn() {
  shown.id = null;
  byId("turn").scrollTop = 0;
  byId("turn").hidden = true;
  for (const id of ["facts", "ids", "question", "answer", "copied"]) byId(id).replaceChildren();
  clearNotes();
  offerCopies(null);
}

export function showTurn(recording) {
  const { facts, question, answers, omitted } = recording;
  if (facts.id !== shown.id) clearTurn();
  Object.assign(shown, { id: facts.id, revision: facts.revision });
  byId("turn").hidden = false;
  byId("turn").className = stateOf(facts).className;
  showEach(byId("facts"), known(summary(facts)), factElement);
  showEach(byId("ids"), known(ids(facts)), factElement);
  setText(byId("caveat"), caveats(facts, omitted).filter(Boolean).join(" "));
  showEach(byId("question"), question, partElement);
  showEach(byId("answer"), answerParts(facts, answers), partElement);
  showNotes(recording);
  offerCopies(recording);
}

function showEach(parent, values, makeElement) {
  values.forEach((value, index) => {
    const source = JSON.stringify(value);
    const old = parent.children[index];
    if (old && sources.get(old) === source) return;
    const node = makeElement(value);
    sources.set(node, source);
    const scrollTop = old?.lastChild.scrollTop ?? 0;
    if (old) old.replaceWith(node);
    else parent.append(node);
    if (scrollTop > 0) node.lastChild.scrollTop = scrollTop;
  });
  while (parent.children.length > values.length) parent.lastChild.remove();
}

const known = (facts) => Object.entries(facts).filter(([, value]) => value);

function summary(facts) {
  const usedFallback = facts.serving_model !== facts.model;
  return {
    Outcome: stateOf(facts).name,
    Status: facts.status,
    Field: facts.param,
    API: apiOf(facts)?.name,
    Model: facts.model,
    Fallback: usedFallback && facts.serving_model,
    Backend: facts.backend,
    Tenant: facts.tenant,
    Thread: facts.thread,
    Reason: facts.rebuild_reason,
    Choices: facts.turns > 1 && facts.turns,
    Corrections: facts.corrections,
    "First token": facts.first_token_ms && millis(facts.first_token_ms),
    Duration: facts.duration_ms && millis(facts.duration_ms),
  };
}

function ids(facts) {
  return {
    Chat: facts.chat,
    Request: facts.id,
    Response: facts.response_id?.replace("resp_", apiOf(facts)?.idPrefix ?? "resp_"),
    Conversation: facts.conversation,
  };
}

function factElement([label, value]) {
  const className = label === "Thread" ? value : "";
  return element("div", {}, element("dt", {}, label), element("dd", { className }, value));
}

function caveats({ keeps_content, delivery, background, status }, omitted) {
  return [
    !keeps_content && "The content of a compaction, or of a turn with store: false, is not kept.",
    delivery === "body" && background && status < 400 && "The turn runs in the background, and its client fetches the answer later.",
    delivery === "socket" && "The client is on a WebSocket.",
    omitted > 0 && `The recording is too long, and lacks ${count(omitted, "note")} from its middle.`,
  ];
}

function answerParts(facts, answers) {
  const aside = (title) => ({ kind: "aside", title, text: "" });
  if (facts.vectors) return [aside(`${count(facts.vectors, "vector")} of ${count(facts.dimensions, "number")}`)];
  const withHeading = ({ turn, parts }) => [aside(`Choice ${turn}`), ...parts];
  const parts = answers.flatMap((answer) => (facts.turns > 1 ? withHeading(answer) : answer.parts));
  const state = stateOf(facts);
  if (state.className === "failed") {
    parts.push({ ...aside(`${parts.length > 0 ? "It broke off here" : "No answer"}: ${state.name}`), kind: "failure" });
  }
  return parts;
}

function partElement({ kind, title, text }) {
  const content = kind === "data" ? element("pre", {}, ...chunks(readable(text))) : element("p", {}, ...chunks(text));
  return element("div", { className: `part ${kind}` }, element("small", {}, title), content);
}
