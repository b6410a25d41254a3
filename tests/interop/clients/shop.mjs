// What the Node programs share. Each takes a mode, such as `replay+unstored`, and `plain` or `streamed`.

export const mode = new Set(process.argv[2].split("+"));
export const streamed = process.argv[3] === "streamed";
export const store = mode.has("unstored") ? { store: false } : {};
export const instructions = "Be brief.";
export const questions = ["Where is order A1024?", "Can I return it?"];

export const getOrder = ({ order_id }) => `${order_id} has shipped`;
