// Usage knows keys by their ids, and people know them by their names.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { linkTo } from "../lib/place.js";

const NAMES_KEPT = 2000;
const LOOKUPS_PER_REFRESH = 24;

/** @type {Map<string, string>} */
const names = new Map();

/** @param {string} caller */
const isKey = (caller) => caller.startsWith("k_");

/** @param {Key} key */
export const keyName = (key) => key.name || key.id;

/** Its name within a sentence, whose order a right-to-left name leaves alone. @param {Key} key */
export const named = (key) => h("bdi", keyName(key));

/** @param {string} id */
export const keyPath = (id) => `v1/keys/${encodeURIComponent(id)}`;

/** @param {string} name */
export const accountPath = (name) => `v1/accounts/${encodeURIComponent(name)}`;

/** @param {string} name */
export const showAccount = (name) =>
  h("a.caller", { href: linkTo(`/accounts/${encodeURIComponent(name)}`), title: name }, name);

/** @param {(Key | null)[]} keys */
export function learnNames(keys) {
  if (names.size > NAMES_KEPT) names.clear();
  for (const key of keys) if (key) names.set(key.id, keyName(key));
}

/** A key whose name cannot be had is shown by its id. @param {string[]} callers */
export function lookUpNames(callers) {
  const unknown = [...new Set(callers)].filter((caller) => isKey(caller) && !names.has(caller));
  return Promise.all(
    unknown.slice(0, LOOKUPS_PER_REFRESH).map((id) =>
      get(keyPath(id)).then(
        (key) => learnNames([key]),
        () => names.set(id, id),
      ),
    ),
  );
}

/** @type {ShowCaller} */
export function showCaller(caller) {
  const href = linkTo(`/${isKey(caller) ? "keys" : "callers"}/${encodeURIComponent(caller)}`);
  const name = names.get(caller) ?? caller;
  return h("a.caller", { href, title: name }, name);
}

/** Where callers are likeliest to reach the gateway, or null if it listens only on Unix sockets.
 * @param {Status} status */
export function gatewayUrl({ listen }) {
  const urls = listen.filter((address) => /^https?:/.test(address));
  const reachable = urls.filter((url) => !/\/\/(127\.|\[::1\])/.test(url));
  const best = reachable.find((url) => url.startsWith("https:")) ?? reachable.at(0) ?? urls.at(0);
  return best?.replace(/\/\/(0\.0\.0\.0|\[::\])/, `//${location.hostname}`) ?? null;
}
