// Usage: model_workers.mjs openai|anthropic URL SECONDS MODEL=TOKENS...
// Forty workers for each model send prompts of about so many tokens through the vendor's SDK. Now and then a short
// call of high priority goes to the first model. Prints the seconds that each of those took, and the failures.
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [vendor, url, seconds, ...rest] = process.argv.slice(2);
const models = rest.map((each) => each.split("="));
const options = { apiKey: "bench", maxRetries: 0, timeout: 600_000 };
const endpoint =
  vendor === "openai"
    ? new OpenAI({ baseURL: `${url}/v1`, ...options }).chat.completions
    : new Anthropic({ baseURL: url, ...options }).messages;
const result = { urgent: [], failures: 0 };

/** @param {string} model @param {number} tokens @param {Record<string, string>} headers */
async function call(model, tokens, headers = {}) {
  const messages = [{ role: "user", content: "word".repeat(tokens) }];
  await endpoint.create({ model, messages, max_tokens: 100 }, { headers }).catch(() => result.failures++);
}

/** @param {string} model @param {number} tokens */
async function work(model, tokens) {
  for (;;) await call(model, Math.round(tokens * (0.3 + 1.4 * Math.random())));
}

async function interrupt() {
  for (;;) {
    await sleep((seconds * 1000) / 7);
    const start = Date.now();
    await call(models[0][0], 50, { "Weir-Priority": "high" });
    result.urgent.push((Date.now() - start) / 1000);
  }
}

for (const [model, tokens] of models) for (let i = 0; i < 40; i++) work(model, Number(tokens));
interrupt();
await sleep(seconds * 1000);
console.log(JSON.stringify(result));
process.exit();
