// Keeps the page current: loads it when the reader moves, and again every few seconds while it is in view.

import { ApiError, hasCredential, messageOf } from "./api.js";
import { now } from "./format.js";
import { currentRange, place } from "./place.js";

const SHORT_RANGE_MS = 2000;
const LONG_RANGE_MS = 10_000;
const OVERDUE_MS = 3000;

export const live = {
  /** What was last loaded for `path`; it stays while later loads fail. @type {Content} */
  content: null,
  path: "",
  loadedAt: 0,
  error: "",
  paused: false,
};

/**
 * @typedef {object} Source
 * @property {() => Promise<Content>} load the page at the present place
 * @property {() => void} show called whenever `live` has changed
 * @property {(error: ApiError) => boolean} signOutIfRejected whether the error was about the credential
 */

/** @type {Source} */
let source;
let latest = 0;
let timer = 0;

/** Loads the page now, because the reader did something. */
export async function refresh() {
  document.body.classList.add("loading");
  await load();
  document.body.classList.remove("loading");
}

/** An answer to an earlier load is dropped. */
async function load() {
  const turn = ++latest;
  clearTimeout(timer);
  if (!hasCredential()) {
    Object.assign(live, { content: null, path: "", error: "" });
    return source.show();
  }
  const { path } = place();
  const fail = (/** @type {string} */ error) =>
    Object.assign(live, { content: path === live.path ? live.content : null, path, error });
  // The answer is still awaited, and clears this when it comes.
  timer = setTimeout(() => {
    fail(live.error || "The gateway has not answered yet.");
    source.show();
  }, OVERDUE_MS);
  try {
    const content = await source.load();
    if (turn !== latest) return;
    Object.assign(live, { content, path, error: "", loadedAt: now() });
  } catch (error) {
    if (turn !== latest || (error instanceof ApiError && source.signOutIfRejected(error))) return;
    fail(messageOf(error));
  }
  clearTimeout(timer);
  timer = setTimeout(tick, ["15m", "1h"].includes(currentRange()) ? SHORT_RANGE_MS : LONG_RANGE_MS);
  source.show();
}

function tick() {
  if (!live.paused && !document.hidden) load();
}

export function togglePause() {
  live.paused = !live.paused;
  source.show();
  tick();
}

/** @param {Source} from */
export function goLive(from) {
  source = from;
  addEventListener("hashchange", refresh);
  document.addEventListener("visibilitychange", tick);
  refresh();
}
