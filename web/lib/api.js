// Calls to the server that sent the page. Paths are relative to it.

import { setClock } from "./format.js";

const TIMEOUT_MS = 15_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 when there was no answer from the gateway
   * @param {string} message
   * @param {{limits?: string[], retryAfter?: number}} [refusal] of a 429
   */
  constructor(status, message, { limits = [], retryAfter = 0 } = {}) {
    super(message);
    this.status = status;
    this.limits = limits;
    this.retryAfter = retryAfter;
  }
}

let credential = "";

/** @param {string} secret the admin token or an API key; "" for none */
export function useCredential(secret) {
  credential = secret;
}

export const hasCredential = () => credential !== "";

/** @returns {never} */
function noAnswer() {
  throw new ApiError(0, "The gateway does not answer. Check that it is running and that you can reach it.");
}

/** @param {string} text */
function parseOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** @param {string} method @param {string} path @param {object} [body] */
async function call(method, path, body) {
  if (/[^ -~]/.test(credential))
    throw new ApiError(401, "It holds a character that cannot be sent in a header.");
  const sentAt = Date.now();
  const response = await fetch(path, {
    method,
    headers: { Authorization: `Bearer ${credential}`, ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(noAnswer);
  setClock(Date.parse(response.headers.get("Date") ?? ""), sentAt);
  return response;
}

/** @param {Response} response @returns {Promise<any>} */
async function read(response) {
  const answer = parseOrNull(await response.text().catch(noAnswer));
  if (response.ok && answer) return answer;
  if (!answer?.detail) {
    const status = response.status === 401 ? 401 : 0;
    throw new ApiError(status, `Something in front of the gateway answered ${response.status}.`);
  }
  // A detail may start with the name of a file or a field, so it is shown as it was written.
  throw new ApiError(response.status, answer.detail, {
    limits: answer["violated-policies"],
    retryAfter: Number(response.headers.get("Retry-After")),
  });
}

/** @param {string} method @param {string} path @param {object} [body] */
export const send = async (method, path, body) => read(await call(method, path, body));

/** Saves a file under the name that the server gives it. A link could not send the credential. @param {string} path */
export async function download(path) {
  const response = await call("GET", path);
  if (!response.ok) await read(response);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob().catch(noAnswer));
  link.download = response.headers.get("Content-Disposition")?.split('"')[1] ?? "";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), TIMEOUT_MS);
}

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** `path` with those parameters that have a value. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const text = new URLSearchParams(
    Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])),
  ).toString();
  return text ? `${path}?${text}` : path;
}

/** @param {string} path @param {Query} [query] */
export const get = (path, query = {}) => send("GET", withQuery(path, query));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
