// Polls the bridge, and keeps the list and the chosen request up to date. All text enters the page as text nodes.

import { bearer, byId } from "./dom.js";
import { showList } from "./list.js";
import { shown, showTurn } from "./turn.js";

const POLL_MS = 700;

let key = "";
let refreshing = Promise.resolve();

async function load(path) {
  const headers = key ? { authorization: bearer(key) } : {};
  const reply = await fetch(`/inspect/${path}`, { headers }).catch(() => Promise.reject(new Error("The bridge does not answer.")));
  byId("login").hidden = reply.status !== 401;
  if (reply.status === 401) throw new Error(key ? "That is not the inspector's key." : "");
  const body = await reply.json();
  if (!reply.ok) throw new Error(`Cannot load: ${body.error.message}.`);
  return body;
}

// One at a time, so that a late reply cannot undo a newer choice.
function refresh() {
  const report = (isFault) => (status) => {
    if (byId("status").textContent !== status) byId("status").textContent = status;
    byId("status").classList.toggle("fault", isFault);
  };
  refreshing = refreshing.then(update).then(report(false), (error) => report(true)(error.message));
  return refreshing;
}

// Returns what the status line should say.
async function update() {
  const search = byId("search").value.trim();
  const { demo, turns } = await load(search ? `turns?${new URLSearchParams({ search })}` : "turns");
  const pinned = location.hash.slice(1);
  const id = pinned || turns[0]?.id;
  byId("demo").hidden = !demo;
  byId("follow").hidden = !pinned;
  showList(turns, id);

  const listed = turns.find((turn) => turn.id === id);
  if (!listed) {
    byId("turn").hidden = id !== shown.id;
    if (search) return turns.length > 0 ? "" : "No recent request has this text.";
    return id ? "The chosen turn is no longer among the latest." : "No turns yet. They appear here as they run.";
  }
  if (id !== shown.id || listed.revision !== shown.revision) {
    const recording = await load(`turns/${id}`);
    // The reader may have pinned the turn on the page while this one was loading.
    if ((location.hash.slice(1) || id) === id) showTurn(recording);
  }
  byId("turn").hidden = false;
  return "";
}

// Someone who is reading a turn should not lose it to the next one.
function pin() {
  if (!location.hash && shown.id) history.replaceState(null, "", `#${shown.id}`);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  refresh();
});
addEventListener("hashchange", refresh);
byId("search").addEventListener("input", refresh);
byId("grouped").addEventListener("change", refresh);
for (const touch of ["pointerdown", "keydown", "wheel", "focusin"]) {
  byId("turn").addEventListener(touch, pin, { passive: true });
}
byId("turn").addEventListener("scroll", () => byId("turn").scrollTop > 0 && pin(), { passive: true });

for (;;) {
  if (byId("login").hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
