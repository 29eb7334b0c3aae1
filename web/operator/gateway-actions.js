// The dialogs that lift a ban and reload the configuration.

import { get, send } from "../lib/api.js";
import { wait } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { openDialog, toast } from "../ui/dialog.js";
import { code, notice } from "../ui/parts.js";

/** @param {BanWait} waits */
function afterLift({ retry_after_lift: least, retry_after_lift_most: most }) {
  if (most === 0) return h("p", "Its limit has room again, so its requests will pass.");
  const span = wait(least) === wait(most) ? wait(most) : `up to ${wait(most)}`;
  return notice(
    "warn",
    h("strong", `The limit still refuses it for ${span}. `),
    "If it keeps retrying before then, it is banned again.",
  );
}

/** @param {Ban} ban */
export function liftBan({ subject, strikes }) {
  const path = `v1/bans/${encodeURIComponent(subject)}`;
  openDialog({
    title: "Lift the ban?",
    action: "Lift",
    look: () => /** @type {Promise<BanWait>} */ (get(path)),
    body: ({ facts, doubt }) => [
      h("p", "Every ban on ", code(subject), " ends now. What it has spent stays spent."),
      doubt ? notice("warn", doubt) : facts && (strikes > 0 || facts.retry_after_lift_most > 0) && afterLift(facts),
    ],
    submit: () => send("DELETE", path).then(() => toast("The ban is lifted.")),
  });
}

/** @param {Status} status */
export function reloadConfiguration({ file }) {
  if (file === null) {
    return openDialog({
      title: "There is no file to reload",
      action: "Close",
      body: () =>
        h(
          "p",
          "The gateway was started without a configuration file. To change its limits, write one and restart it with ",
          code("-c FILE"),
          ".",
        ),
    });
  }
  openDialog({
    title: "Reload the configuration?",
    action: "Reload",
    body: () =>
      h(
        "p",
        "The gateway reads ",
        code(file),
        " again without dropping a request. A mistake in it changes nothing.",
      ),
    submit: () => send("POST", "v1/reload").then(() => toast("The configuration is reloaded.")),
  });
}
