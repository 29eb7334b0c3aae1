// Usage: node_limiters.mjs KIND PORT LOG ROUTE=COUNT/SECONDS...
// An API behind express-rate-limit or @fastify/rate-limit. Each answer is logged as "TIME STATUS PATH".
import { createWriteStream } from "node:fs";
import fastifyRateLimit from "@fastify/rate-limit";
import express from "express";
import { rateLimit } from "express-rate-limit";
import fastify from "fastify";

const [kind, port, logPath, ...routes] = process.argv.slice(2);
const log = createWriteStream(logPath);
const limits = routes.map((route) => {
  const [name, count, seconds] = route.split(/[=/]/);
  return { name, count: Number(count), windowMs: Number(seconds) * 1000 };
});

/** @param {import("node:http").Server} server */
function logAnswers(server) {
  server.prependListener("request", (request, response) => {
    const path = request.url;
    response.on("finish", () => log.write(`${Date.now() / 1000} ${response.statusCode} ${path}\n`));
  });
}

if (kind === "fastify") {
  const app = fastify();
  await app.register(fastifyRateLimit, { global: false });
  for (const { name, count, windowMs } of limits)
    app.get(`/${name}/:id`, { config: { rateLimit: { max: count, timeWindow: windowMs } } }, async () => "ok");
  logAnswers(app.server);
  await app.listen({ port: Number(port), host: "127.0.0.1" });
} else {
  const app = express();
  const headers = kind === "express" ? {} : { standardHeaders: kind, legacyHeaders: false };
  for (const { name, count, windowMs } of limits)
    app.use(`/${name}`, rateLimit({ limit: count, windowMs, ...headers }), (_, response) => response.send("ok"));
  logAnswers(app.listen(Number(port), "127.0.0.1"));
}
