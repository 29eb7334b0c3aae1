// Usage: llm_sdks.mjs URL KEY STEP...
// Takes each step with the real SDKs, and prints one line of JSON for it.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [url, apiKey, ...names] = process.argv.slice(2);
const defaultHeaders = { "X-Input": "120", "X-Cached": "64", "X-Output": "30" };
const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey, defaultHeaders, organization: "org-of-the-caller" });
const anthropic = new Anthropic({ baseURL: url, apiKey, defaultHeaders });

const picture = Buffer.alloc(300_000, 7).toString("base64");
const schema = { type: "object", properties: { usage: { type: "object" } } };
const chat = {
  model: "big",
  max_completion_tokens: 100,
  tools: [{ type: "function", function: { name: "look", parameters: schema } }],
  messages: [{ role: "user", content: [{ type: "image_url", image_url: { url: `data:image/png;base64,${picture}` } }] }],
};
const response = { model: "big", input: "Hello", max_output_tokens: 100 };
const message = {
  model: "big",
  max_tokens: 100,
  tools: [{ name: "look", input_schema: schema }],
  messages: [{ role: "user", content: [{ type: "image", source: { type: "base64", media_type: "image/png", data: picture } }] }],
};

const steps = {
  chat: () => openai.chat.completions.create(chat),
  chatStream: () => openai.chat.completions.stream(chat).finalChatCompletion(),
  chatStreamWithUsage: () =>
    openai.chat.completions.stream({ ...chat, stream_options: { include_usage: true } }).finalChatCompletion(),
  response: () => openai.responses.create(response),
  responseStream: () => openai.responses.stream(response).finalResponse(),
  embedding: () => openai.embeddings.create({ model: "small-embed", input: ["a", "b"] }),
  models: async () => (await openai.models.list()).data,
  unpriced: () => openai.chat.completions.create({ ...chat, model: "other" }),
  message: () => anthropic.messages.create(message),
  messageStream: () => anthropic.messages.stream(message).finalMessage(),
};

for (const name of names) {
  const outcome = await steps[name]().then(
    (answer) => ({ answer }),
    (error) => ({ error: error.constructor.name, message: error.message, type: error.type, code: error.code }),
  );
  console.log(JSON.stringify(outcome));
}
