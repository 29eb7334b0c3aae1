// What the signed-in token may do. The gateway enforces it; the pages only leave out what would be refused.

import { button } from "../ui/parts.js";

/** @type {Role[]} Each may do all that those before it may. */
const ROLES = ["read", "keys", "admin"];

/** @type {Role} */
let current = "read";

/** @param {Role} role */
export function useRole(role) {
  current = role;
}

/**
 * A button that only `role` and those above it see.
 * @param {Role} role @param {Parameters<typeof button>} parts
 */
export const buttonFor = (role, ...parts) => ROLES.indexOf(current) >= ROLES.indexOf(role) && button(...parts);
