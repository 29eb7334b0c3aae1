// The dialog that bans by hand.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog, toast } from "../ui/dialog.js";
import { field, input } from "../ui/parts.js";

/** @param {string} subject what the form starts with */
export function addBan(subject = "") {
  openDialog({
    title: "Ban",
    action: "Ban",
    danger: true,
    body: ({ edits }) => [
      h("p", "Its requests get 429 on every route, exempt ones too, until the ban ends or is lifted."),
      field(
        "Whom",
        input({ name: "subject", value: edits.subject ?? subject, required: true, autofocus: true }),
        "An address, a network, a key's id, or a subject such as account:acme",
      ),
      field("For", input({ name: "for", value: edits.for ?? "7d", required: true }), "Such as 1h or 7d"),
    ],
    submit: (edits) =>
      send("POST", "v1/bans", { subject, for: "7d", ...edits }).then(() => toast("The ban is in force.")),
  });
}
