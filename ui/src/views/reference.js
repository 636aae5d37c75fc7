// The API's reference, made from its OpenAPI description.

import { h } from "../dom.js";
import { words } from "../format.js";
import { card, prose } from "../parts.js";
import { openApi, resolve, typeOf } from "../schema.js";

/** @returns {View} */
export function referenceView() {
  const groups = h("div", { class: "stack" });
  const advice = prose(
    "Writes need `Authorization: Bearer` with the token. Errors are `application/problem+json`.",
  );
  return {
    title: "API",
    element: h(
      "div",
      { class: "stack" },
      h(
        "div",
        { class: "heading" },
        h("div", {}, h("h1", {}, "API"), h("p", { class: "muted" }, advice)),
        h("button", { click: download }, "Download OpenAPI"),
      ),
      groups,
    ),
    async refresh() {
      if (groups.hasChildNodes()) return;
      const api = await openApi();
      const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
        Object.entries(methods).map(([method, operation]) => ({ path, method, operation }))
      );
      const tags = new Set(["status", ...operations.map(({ operation }) => operation.tags[0])]);
      groups.replaceChildren(
        ...[...tags].map((tag) =>
          card(
            words(tag),
            null,
            operations.filter(({ operation }) => operation.tags[0] === tag).map((entry) =>
              describe(api, entry)
            ),
          )
        ),
      );
    },
  };
}

/** A plain link would not carry the token. */
async function download() {
  const href = URL.createObjectURL(
    new Blob([JSON.stringify(await openApi(), null, 2)], { type: "application/json" }),
  );
  h("a", { href, download: "openapi.json" }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {OpenApi} api
 * @param {{ path: string, method: string, operation: Operation }} entry
 */
function describe(
  api,
  { path, method, operation: { summary = "", description, parameters = [], requestBody, responses } },
) {
  const body = (/** @type {string} */ label, /** @type {ApiBody} */ { description, content = {} }) =>
    member(api, label, Object.values(content)[0]?.schema ?? {}, description);
  return h(
    "details",
    { class: "operation" },
    h(
      "summary",
      {},
      h("span", { class: `method ${method}` }, method.toUpperCase()),
      h("code", {}, path),
      h("span", { class: "muted" }, prose(summary)),
    ),
    description && h("p", {}, prose(description)),
    parameters.length > 0 && h("h3", {}, "Parameters"),
    parameters.map((parameter) =>
      member(api, `${parameter.name} (${parameter.in})`, parameter.schema, parameter.description)
    ),
    requestBody && [h("h3", {}, "Request"), body("body", requestBody)],
    h("h3", {}, "Answers"),
    Object.entries(responses).map(([status, response]) => body(status, response)),
  );
}

/**
 * One named value. An object's own members are made when it is opened.
 *
 * @param {OpenApi} api
 * @param {string} label
 * @param {Schema} schema
 * @param {string} [note]
 * @returns {HTMLElement}
 */
function member(api, label, schema, note) {
  const whole = resolve(api, schema);
  const item = whole.items ? resolve(api, whole.items) : whole;
  const type = item.enum?.join(" | ") ?? (item.properties && item.name) ?? typeOf(item) ?? "";
  const line = [
    h("code", {}, label),
    h("i", {}, whole.items ? `list of ${type}` : type),
    h("span", { class: "muted" }, prose(note ?? whole.description ?? "")),
  ];
  const { properties } = item;
  if (!properties) return h("div", { class: "member" }, line);
  const details = h("details", {}, h("summary", { class: "member" }, line));
  details.addEventListener(
    "toggle",
    () => details.append(...Object.entries(properties).map(([key, value]) => member(api, key, value))),
    { once: true },
  );
  return details;
}
