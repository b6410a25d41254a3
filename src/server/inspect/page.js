// Polls the bridge, and keeps the list and the chosen request up to date. All text enters the page as text nodes.

import { bearer, byId, setText } from "./dom.js";
import { showList } from "./list.js";
import { clearTurn, shown, showTurn } from "./turn.js";

const POLL_MS = 700;
const TIMEOUT_MS = 20_000;

let key = "";
// Asking again with a key that was refused would be of no use.
let isKeyRefused = false;
let generation = null;
// The latest update, and the same one while it has not yet started.
let lastUpdate = Promise.resolve();
let queuedUpdate = null;

// Returns null for a turn that has left the list.
async function load(path) {
  const request = { headers: key ? { authorization: bearer(key) } : {}, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const reply = await fetch(`/inspect/${path}`, request).catch(() => null);
  const body = await reply?.json().catch(() => null);
  isKeyRefused = reply?.status === 401;
  if (isKeyRefused) {
    byId("login").hidden = false;
    forget();
    throw new Error(key ? "That is not the inspector's key." : "");
  }
  // A proxy in front of the bridge answers with a page of its own.
  if (!body) throw new Error("The bridge does not answer.");
  if (reply.status === 404 && path.startsWith("turns/")) return null;
  if (!reply.ok) throw new Error(`Cannot load: ${body.error?.message ?? reply.status}.`);
  byId("login").hidden = true;
  return body;
}

function forget() {
  showList([]);
  clearTurn();
}

function showStatus(text, isFault) {
  setText(byId("status"), text);
  byId("status").classList.toggle("fault", isFault);
}

// Updates run one at a time, so that a late reply cannot undo a newer choice. Calls made meanwhile share the next one.
export function refresh() {
  if (queuedUpdate) return queuedUpdate;
  queuedUpdate = lastUpdate.then(async () => {
    queuedUpdate = null;
    try {
      showStatus(await update(), false);
    } catch (error) {
      showStatus(error.message, true);
    }
  });
  lastUpdate = queuedUpdate;
  return lastUpdate;
}

const pinnedId = () => location.hash.slice(1);

// Returns what the status line should say.
async function update() {
  const search = byId("search").value.trim();
  const pinned = pinnedId();
  const overview = await load(`turns?${new URLSearchParams({ search, chosen: pinned })}`);
  // Somebody has been erased, or the bridge has restarted.
  if (overview.generation !== generation) forget();
  generation = overview.generation;
  // The reader may have pinned a turn while this was loading.
  if (pinned !== pinnedId()) return update();

  const chosen = pinned ? overview.chosen : overview.turns[0];
  byId("demo").hidden = !overview.demo;
  byId("follow").hidden = !pinned;
  showList(overview.turns, chosen?.id);
  if (chosen && (chosen.id !== shown.id || chosen.revision !== shown.revision)) {
    const recording = await load(`turns/${chosen.id}`);
    if (pinned !== pinnedId() || !recording) return update();
    showTurn(recording);
  }
  const hasLeftList = !chosen && pinned === shown.id;
  if (!chosen && !hasLeftList) clearTurn();

  if (hasLeftList) return "This turn has left the list, so the page shows it as it last was.";
  if (pinned && !chosen) return "No recent request has the id in this address.";
  if (overview.turns.length > 0) return "";
  return search ? "No recent request has this text." : "No turns yet. They appear here as they run.";
}

// Someone who is reading a turn should not lose it to the next one.
function pin() {
  if (!location.hash && shown.id) history.replaceState(null, "", `#${shown.id}`);
}

async function poll() {
  if (!isKeyRefused) await refresh();
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  refresh();
});
addEventListener("hashchange", refresh);
byId("search").addEventListener("input", refresh);
byId("grouped").addEventListener("change", refresh);
for (const type of ["pointerdown", "keydown", "wheel", "focusin"]) {
  byId("turn").addEventListener(type, pin, { passive: true });
}
byId("turn").addEventListener("scroll", () => byId("turn").scrollTop > 0 && pin(), { passive: true });
poll();
