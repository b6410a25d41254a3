// Makes long texts and JSON fit to read.

import { element } from "./dom.js";

const CHUNK_CHARS = 4000;
const MAX_DEPTH = 40;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\}|\[\]|[{}[\],:]|\s+/g;
const ESCAPE = /\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|\\u[\da-f]{4}|\\./gi;

// One long paragraph can take a browser many seconds to lay out. Of these chunks it lays out only those in view.
export function chunks(text) {
  if (text.length <= CHUNK_CHARS) return [text];
  const nodes = [];
  for (let start = 0; start < text.length; ) {
    let chunk = text.slice(start, start + CHUNK_CHARS);
    if (chunk.length === CHUNK_CHARS) chunk = chunk.slice(0, breakIn(chunk));
    nodes.push(element("span", { className: "chunk" }, chunk));
    start += chunk.length;
  }
  return nodes;
}

function breakIn(chunk) {
  const afterLine = chunk.lastIndexOf("\n") + 1;
  const endsInHalfACharacter = /[\ud800-\udbff]/.test(chunk.at(-1));
  return afterLine || chunk.lastIndexOf(" ") + 1 || chunk.length - Number(endsInHalfACharacter);
}

export const isJson = (text) => /^\s*(?:\{\s*["}]|\[\s*["{[\]\d])/.test(text.slice(0, 100));

export const readable = (text) => (isJson(text) ? indented(text) : text);

// Writes \u8a02 as its character. ASCII and characters that nobody could see keep their escapes.
export function withCharacters(json) {
  return json.replace(ESCAPE, (escape) => {
    if (!escape.startsWith("\\u") || escape.length === 2) return escape;
    const character = JSON.parse(`"${escape}"`);
    return /[\p{ASCII}\p{C}]/u.test(character) ? escape : character;
  });
}

// JSON.parse would round large numbers, and refuse a text that was cut.
function indented(json) {
  let depth = 0;
  const line = (step) => "\n" + "  ".repeat(Math.min(Math.max((depth += step), 0), MAX_DEPTH));
  const withLineBreaks = (string) => string.replace(/\\./g, (escape) => (escape === "\\n" ? escape + line(0) : escape));
  const spread = json.replace(JSON_TOKEN, (match) => {
    if (match.startsWith('"')) return withLineBreaks(withCharacters(match));
    const token = match.trim();
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token;
  });
  // One short member needs no lines of its own.
  return spread.replace(/([{[])\n *([^\n]{1,40})\n *([}\]])/g, "$1$2$3");
}
