// Asks for the token, and makes the calls that need one.

import { call, explain, Problem, token } from "./api.js";
import { h, patch } from "./dom.js";
import { capital } from "./format.js";

const input = h("input", {
  type: "password",
  required: true,
  autocomplete: "off",
  spellcheck: "false",
});
const refusal = h("p", { class: "refusal", role: "alert" });
/** @type {HTMLDialogElement} */
const dialog = h(
  "dialog",
  { "aria-labelledby": "sign-in-title" },
  h(
    "form",
    { submit },
    h("h2", { id: "sign-in-title" }, "Sign in"),
    h(
      "p",
      { class: "muted" },
      ["Paste the contents of ", h("code", {}, "api.token"), ", which lies beside the gateway's config. "],
      ["To look without changing anything, use ", h("code", {}, "api-read.token"), "."],
    ),
    h("label", { class: "field" }, h("span", {}, "Token"), input),
    refusal,
    h(
      "div",
      { class: "actions" },
      h("button", { type: "button", click: () => dialog.close() }, "Cancel"),
      h("button", { class: "primary" }, "Sign in"),
    ),
  ),
);
document.body.append(dialog);

/** @param {Event} event */
async function submit(event) {
  event.preventDefault();
  const bearer = input.value.trim();
  if (await isAccepted(bearer).catch((error) => patch(refusal, `${capital(explain(error))}.`))) {
    token.set(bearer);
    dialog.close("signed in");
  }
}

/**
 * Reads on loopback take any token, so this tries a write that changes nothing.
 *
 * @param {string} bearer
 */
async function isAccepted(bearer) {
  const unknown = new Problem({ status: 401, detail: "that is not one of this gateway's tokens" });
  if (!/^[!-~]+$/.test(bearer)) throw unknown;
  let mayRead = false;
  try {
    const body = await (await call("GET", "config", { bearer })).json();
    mayRead = true;
    await call("PUT", "config", { bearer, body, query: { dry_run: true } });
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    if (error.status === 401) throw unknown;
    if (!mayRead) throw error;
  }
  return true;
}

/** @returns {Promise<boolean>} Whether the user signed in. */
export function signIn() {
  if (!dialog.open) {
    [input.value, dialog.returnValue] = ["", ""];
    patch(refusal);
    dialog.showModal();
  }
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue !== ""), { once: true })
  );
}

/**
 * Asks for the token first if there is none, and again if the gateway no longer takes it.
 *
 * @param {string} method
 * @param {string} path
 * @param {import("./api.js").Options} [options]
 * @returns {Promise<Response>}
 */
export async function write(method, path, options) {
  if (!token.get() && !await signIn()) {
    throw new Problem({ status: 401, detail: "sign in to change anything" });
  }
  try {
    return await call(method, path, options);
  } catch (error) {
    if (!(error instanceof Problem && error.status === 401)) throw error;
    token.set(null);
    return write(method, path, options);
  }
}
