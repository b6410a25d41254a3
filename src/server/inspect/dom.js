// Small helpers that the page's scripts share.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// A header takes only bytes, and fetch would throw on any other character.
export const bearer = (key) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

// Writing the same text again would end a selection, and make a screen reader repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
