import OpenAI from "openai";
import { zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const client = new OpenAI({ baseURL: process.env.BRIDGE_URL, apiKey: "unused" });

const format = zodTextFormat(z.object({ eta_days: z.number().int(), contact: z.email() }), "eta");
const parsed = await client.responses.parse({ model: "plain", input: "When?", text: { format } });
console.log(JSON.stringify(parsed.output_parsed));

const cited = await client.responses.stream({ model: "plain", input: "Returns?" }).finalResponse();
console.log(JSON.stringify(cited.output[0].content[0].annotations));
