// A form for the config, made from its schema so that it knows every key that the gateway does.

import { h } from "../dom.js";
import { words } from "../format.js";
import { prose } from "../parts.js";
import { resolve, typeOf } from "../schema.js";

/** The API refuses to change these. */
const FIXED = ["key_file", "state_dir", "workers", "api"];
/**
 * Values that the schema calls text, because the gateway takes them in any letter case.
 *
 * @type {Record<string, string[]>}
 */
const CHOICES = { Completion: ["exact", "early"], Fec: ["auto", "off"] };

/**
 * @typedef {object} Editing
 * @property {OpenApi} api
 * @property {() => void} changed A value is different.
 * @property {(place: string) => void} reshaped A list is different, so the form must be made again.
 */

/**
 * Edits `value` in place. Each control's name is its place, as in the gateway's errors.
 *
 * @param {Editing} editing
 * @param {Schema} schema
 * @param {JsonObject} value
 * @param {string} place Like `tunnel[0].path[1]`.
 * @returns {HTMLElement[]}
 */
export function objectForm(editing, { properties = {}, required = [] }, value, place) {
  const [fields, groups] = [h("div", { class: "fields" }), /** @type {HTMLElement[]} */ ([])];
  for (const [key, raw] of Object.entries(properties)) {
    const schema = resolve(editing.api, raw);
    const item = schema.items && resolve(editing.api, schema.items);
    const inner = place ? `${place}.${key}` : key;
    if (item?.properties) groups.push(listForm(editing, item, schema.description, value, key, inner));
    else if (schema.properties) groups.push(tableForm(editing, schema, value, key, inner));
    else fields.append(field(editing, schema, value, key, inner, required.includes(key)));
  }
  return [fields, ...groups];
}

/**
 * @param {Editing} editing
 * @param {Schema} schema
 * @param {JsonObject} parent
 * @param {string} key
 * @param {string} place
 */
function tableForm(editing, schema, parent, key, place) {
  const value = /** @type {JsonObject} */ (parent[key] ?? {});
  const isFixed = FIXED.includes(place);
  // An absent table stays absent until something is written in it.
  const changed = () => {
    parent[key] = value;
    editing.changed();
  };
  const fields = h(
    "fieldset",
    { name: place, disabled: isFixed, "aria-label": words(key) },
    objectForm({ ...editing, changed }, schema, value, place),
  );
  return h(
    "details",
    { class: "group", open: !isFixed && Object.keys(value).length > 0 },
    h("summary", {}, words(key), isFixed && h("span", { class: "muted" }, " Changed in the file only")),
    fields,
  );
}

/**
 * @param {Editing} editing
 * @param {Schema} schema Of one item.
 * @param {string | undefined} note
 * @param {JsonObject} parent
 * @param {string} key
 * @param {string} place
 */
function listForm(editing, schema, note, parent, key, place) {
  const items = /** @type {JsonObject[]} */ (parent[key] ?? []);
  /** @type {(next: JsonObject[], focus: string) => void} */
  const set = (next, focus) => {
    parent[key] = next;
    editing.reshaped(focus);
  };
  const itemForm = (/** @type {JsonObject} */ item, /** @type {number} */ index) => {
    const title = `${words(key)} ${item.name ?? index}`;
    const remove = () => set(items.filter((other) => other !== item), place);
    return h(
      "fieldset",
      { class: "item", name: `${place}[${index}]`, "aria-label": title },
      h(
        "header",
        {},
        h("h3", {}, title),
        h(
          "button",
          { type: "button", class: "quiet danger", "aria-label": `Remove ${title}`, click: remove },
          "Remove",
        ),
      ),
      objectForm(editing, schema, item, `${place}[${index}]`),
    );
  };
  /** @type {JsonObject} */
  const fresh = key === "tunnel" ? { path: [{}] } : key === "rule" ? { completion: "exact" } : {};
  const add = h("button", {
    type: "button",
    name: place,
    click: () => set([...items, fresh], `${place}[${items.length}]`),
  }, `Add a ${key}`);
  return h(
    "div",
    { class: "list" },
    items.map(itemForm),
    h("div", { class: "actions" }, add, note && h("small", { class: "muted" }, prose(note))),
  );
}

/**
 * @param {Editing} editing
 * @param {Schema & { name?: string }} schema
 * @param {JsonObject} parent
 * @param {string} key
 * @param {string} place
 * @param {boolean} isRequired
 */
function field({ api, changed }, schema, parent, key, place, isRequired) {
  const item = schema.items ? resolve(api, schema.items) : schema;
  const choices = CHOICES[schema.name ?? ""];
  const common = {
    id: place,
    name: place,
    disabled: FIXED.includes(place),
    "aria-describedby": `${place}-help`,
  };
  /** @param {Json | undefined} value */
  function set(value) {
    if (value === undefined) delete parent[key];
    else parent[key] = value;
    changed();
  }
  /**
   * What is not a number is passed on as it is, for the gateway to say what is wrong.
   *
   * @param {string} text
   */
  const parse = (text) => typeOf(item) === "integer" && /^\s*\d+\s*$/.test(text) ? Number(text) : text;

  let control;
  if (choices) {
    const select = control = h(
      "select",
      common,
      choices.map((choice) => h("option", { selected: choice === parent[key] }, choice)),
    );
    select.onchange = () => set(select.value);
  } else if (typeOf(item) === "boolean") {
    const box = control = h("input", {
      ...common,
      type: "checkbox",
      role: "switch",
      checked: parent[key] === true,
    });
    box.onchange = () => set(box.checked || undefined);
  } else {
    const example = item.examples?.[0];
    const placeholder = isRequired
      ? example && `Like ${example}`
      : example
      ? `Optional, like ${example}`
      : "Optional";
    const value = [parent[key] ?? []].flat().join(", ");
    const input = control = h("input", {
      ...common,
      type: "text",
      value,
      placeholder: String(placeholder ?? ""),
      spellcheck: "false",
      autocapitalize: "off",
      autocomplete: "off",
    });
    input.oninput = () => {
      const text = input.value;
      set(
        text.trim() === ""
          ? undefined
          : schema.items
          ? text.split(/[\s,]+/).filter(Boolean).map(parse)
          : parse(text),
      );
    };
  }
  const help = h("small", { id: `${place}-help`, class: "muted" }, prose(schema.description ?? ""));
  return h(
    "div",
    { class: schema.name === "PublicKey" ? "field wide" : "field" },
    h("label", { for: place }, words(key)),
    control,
    help,
  );
}
