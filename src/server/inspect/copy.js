// Copies a request, as JSON or as a curl command, and says how the copy differs from what was sent.

import { byId, element } from "./dom.js";

const DIFFERENCES = {
  hidden: "secrets are replaced by [hidden]",
  replaced: "bytes that are not UTF-8 are replaced",
  shortened: "it was too long to keep, and is shortened",
};

let request = null;

export function offerCopies(recording) {
  const note = (direction) => recording?.notes.find((note) => note.direction === direction && note.content);
  request = note("from_client") && { facts: recording.facts, body: note("from_client"), headers: note("headers") };
  byId("copy-json").hidden = !request;
  // A turn on a WebSocket has no path.
  byId("copy-curl").hidden = !request?.facts.path;
}

const differencesIn = (place, note) => (note?.changes ?? []).map((change) => `In the ${place}, ${DIFFERENCES[change]}.`);

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ facts, body, headers }) {
  const lines = ["Content-Type: application/json", ...(headers?.content.trimEnd().split("\n") ?? [])];
  // curl drops a header that has nothing after its colon, and sends it empty after a semicolon.
  const options = lines.map((line) => `    -H ${quoted(line.replace(/^([^:]*): ?$/, "$1;"))} \\`);
  // A long body would pass the limit on one argument, so it goes through the shell's own printf.
  return [
    `printf '%s' ${quoted(body.content)} |`,
    `  curl --globoff -X ${quoted(facts.method)} ${quoted(location.origin + facts.path)} \\`,
    '    -H "Authorization: Bearer $BRIDGE_API_KEY" \\',
    ...options,
    "    --data-binary @-",
  ].join("\n");
}

async function copy(text, differences) {
  const warning = differences.length > 0 ? [`This is not quite the request that was sent. ${differences.join(" ")}`] : [];
  byId("copied").className = warning.length > 0 ? "warning" : "";
  try {
    await navigator.clipboard.writeText(text);
    byId("copied").textContent = ["Copied.", ...warning].join(" ");
  } catch {
    // Browsers allow the clipboard only on HTTPS pages and on localhost.
    byId("copied").replaceChildren(["Copy it from here.", ...warning].join(" "), element("pre", {}, text));
  }
}

byId("copy-json").addEventListener("click", () => copy(request.body.content, differencesIn("body", request.body)));
byId("copy-curl").addEventListener("click", () => {
  const differences = [...differencesIn("body", request.body), ...differencesIn("headers", request.headers)];
  if (request.facts.has_idempotency_key) differences.push("It has no Idempotency-Key, so it runs a new turn.");
  copy(curl(request), differences);
});
