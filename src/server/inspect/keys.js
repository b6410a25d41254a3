// Moves between the search, the list and the turn by keyboard.

import { byId } from "./dom.js";
import { refresh } from "./page.js";

const links = () => [...byId("turns").querySelectorAll("a")];
const currentLink = () => links().find((link) => link.tabIndex === 0);

function choose(link) {
  if (!link) return;
  link.focus();
  // Each step would otherwise be one more for the Back button.
  location.replace(link.href);
}

async function read(link) {
  choose(link);
  await refresh();
  byId("turn").focus();
}

function actionFor({ key, target }) {
  const index = links().indexOf(target);
  if (index >= 0 && key === "ArrowDown") return () => choose(links()[index + 1]);
  if (index >= 0 && key === "ArrowUp") return () => (index > 0 ? choose(links()[index - 1]) : byId("search").focus());
  if (index >= 0 && key === "Enter") return () => read(target);
  if (target === byId("search") && key === "ArrowDown") return () => choose(links()[0]);
  if (target === document.body && ["ArrowDown", "ArrowUp"].includes(key)) return () => choose(currentLink());
  if (byId("turn").contains(target) && key === "Escape") return () => currentLink()?.focus();
  if (key === "/" && !(target instanceof HTMLInputElement)) return () => byId("search").focus();
  return null;
}

addEventListener("keydown", (event) => {
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  const action = isPlain && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
