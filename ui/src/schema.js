// Reads the API's own description, from which the config's form and the reference are made.

import { get } from "./api.js";

/** @type {OpenApi | undefined} */
let description;

/** @returns {Promise<OpenApi>} */
export async function openApi() {
  return description ??= await get("openapi.json");
}

/** @param {Schema} schema */
export function nameOf(schema) {
  return schema.$ref?.split("/").at(-1);
}

/**
 * Follows references, and joins what was flattened. An optional value counts as the value.
 *
 * @param {OpenApi} api
 * @param {Schema} schema
 * @returns {Schema & { name?: string }}
 */
export function resolve(api, schema) {
  const name = nameOf(schema);
  const choices = schema.oneOf?.filter((choice) => choice.type !== "null");
  const inner = name ? api.components.schemas[name] : choices?.length === 1 ? choices[0] : undefined;
  if (inner) {
    const found = resolve(api, inner);
    return { name, ...found, description: schema.description ?? found.description };
  }
  const parts = schema.allOf?.map((part) => resolve(api, part));
  if (!parts) return schema;
  return {
    type: "object",
    description: schema.description,
    properties: Object.assign({}, ...parts.map((part) => part.properties)),
  };
}

/** @param {Schema} schema */
export function typeOf(schema) {
  return [schema.type ?? []].flat().find((type) => type !== "null");
}
