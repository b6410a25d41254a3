// Programs in the style of OpenAI's guides on file inputs and on file search.

import fs from "node:fs";

import OpenAI from "openai";

const client = new OpenAI();

if (process.argv[2] === "upload") {
  const file = await client.files.create({ file: fs.createReadStream(process.argv[3]), purpose: "user_data" });
  const content = [{ type: "input_file", file_id: file.id }, { type: "input_text", text: "What is in it?" }];
  const response = await client.responses.create({ model: "support", input: [{ role: "user", content }] });
  console.log(file.filename, response.output_text);
} else {
  const response = await client.responses.create({
    model: "support",
    input: "How often do I descale it?",
    tools: [{ type: "file_search", vector_store_ids: ["vs_manuals"] }],
    include: ["file_search_call.results"],
  });
  const [search, message] = response.output;
  for (const result of search.results) console.log(`${result.filename}: ${result.text}`);
  for (const citation of message.content[0].annotations) console.log(`${citation.type} ${citation.filename}`);
}
