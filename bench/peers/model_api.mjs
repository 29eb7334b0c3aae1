// Usage: model_api.mjs PORT LOG MODEL=TOKENS...
// Chat Completions and Messages, with buckets for each model that fill in a minute, and each vendor's headers.
// Each request is logged as "TIME STATUS MODEL TOKENS", with the tokens of its tightest bucket.
import { createWriteStream } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const [port, logPath, ...models] = process.argv.slice(2);
const log = createWriteStream(logPath);

class Bucket {
  /** @param {number} size */
  constructor(size) {
    this.size = size;
    this.fullAt = 0;
  }

  /** Milliseconds until it holds so much. @param {number} level */
  timeTo(level) {
    return Math.max(0, this.fullAt - Date.now() - ((this.size - level) * 60_000) / this.size);
  }

  get level() {
    return Math.max(0, this.size * (1 - this.timeTo(this.size) / 60_000));
  }

  /** @param {number} units */
  take(units) {
    this.fullAt = Math.max(this.fullAt, Date.now()) + (units * 60_000) / this.size;
  }
}

/** @typedef {Record<string, Bucket>} Buckets */

/** @type {Record<string, Buckets>} */
const bucketsOf = {};
for (const [model, size] of models.map((each) => each.split("="))) {
  const [requests, tokens, input, output] = [5000, size, size, size / 2].map((units) => new Bucket(Number(units)));
  bucketsOf[model] = { requests, tokens, "input-tokens": input, "output-tokens": output };
}

/** @param {Buckets} buckets @param {string} name */
function openaiHeaders(buckets, name) {
  const bucket = buckets[name];
  return {
    [`x-ratelimit-limit-${name}`]: bucket.size,
    [`x-ratelimit-remaining-${name}`]: Math.floor(bucket.level),
    [`x-ratelimit-reset-${name}`]: `${(bucket.timeTo(bucket.size) / 1000).toFixed(3)}s`,
  };
}

/** @param {Buckets} buckets @param {string} name */
function anthropicHeaders(buckets, name) {
  const bucket = buckets[name];
  const fullAt = new Date(Math.ceil((Date.now() + bucket.timeTo(bucket.size)) / 1000) * 1000);
  return {
    [`anthropic-ratelimit-${name}-limit`]: bucket.size,
    [`anthropic-ratelimit-${name}-remaining`]:
      name === "requests" ? Math.floor(bucket.level) : Math.round(bucket.level / 1000) * 1000,
    [`anthropic-ratelimit-${name}-reset`]: fullAt.toISOString().replace(".000", ""),
  };
}

createServer(async (request, response) => {
  const { model, messages, max_tokens: most } = await json(request);
  const isOpenai = request.url.endsWith("/completions");
  const buckets = bucketsOf[model];
  // Neither counts a prompt as its caller would.
  const input = Math.ceil(messages[0].content.length / (isOpenai ? 4.3 : 3.4)) + 8;
  const costs = isOpenai
    ? { requests: 1, tokens: input + most }
    : { requests: 1, "input-tokens": input, "output-tokens": most };
  const names = Object.keys(costs);
  const describe = () => names.map((name) => (isOpenai ? openaiHeaders : anthropicHeaders)(buckets, name));
  const waitMs = Math.max(...names.map((name) => buckets[name].timeTo(costs[name])));
  log.write(`${Date.now() / 1000} ${waitMs ? 429 : 200} ${model} ${costs[names[1]]}\n`);
  if (waitMs) {
    response.writeHead(429, Object.assign({ "retry-after": Math.ceil(waitMs / 1000) }, ...describe()));
    response.end('{"error": {"type": "rate_limit_error"}}');
    return;
  }
  for (const name of names) buckets[name].take(costs[name]);
  const atAdmission = describe();
  await sleep(300 + Math.random() * 900);
  if (!isOpenai) buckets["output-tokens"].take(-most / 2);
  response.writeHead(200, Object.assign({ "content-type": "application/json" }, ...(isOpenai ? atAdmission : describe())));
  response.end(JSON.stringify({ model, choices: [], content: [] }));
}).listen(Number(port), "127.0.0.1");
