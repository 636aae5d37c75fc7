// Calls the gateway's API, with the token if there is one.

/** After this long without an answer, the gateway counts as unreachable. */
const TIMEOUT_MS = 8000;

/** The gateway's refusal. Any other error means that it could not be reached. */
export class Problem extends Error {
  /** @param {{ status: number, detail: string, field?: string }} problem */
  constructor({ status, detail, field }) {
    super(detail);
    this.status = status;
    this.field = field;
  }
}

/** Kept for this tab only. */
export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string | null} value */
  set: (value) => value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token"),
};

/** @typedef {Record<string, string | number | boolean | undefined>} Query */
/** @typedef {{ query?: Query, body?: unknown, etag?: string, bearer?: string | null }} Options */

/**
 * @param {string} method
 * @param {string} path Under /api/v1/.
 * @param {Options} options
 */
export async function call(method, path, { query = {}, body, etag, bearer = token.get() } = {}) {
  const url = new URL(`api/v1/${path}`, document.baseURI);
  for (const [key, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") url.searchParams.set(key, String(value));
  }
  const headers = new Headers();
  if (bearer) headers.set("Authorization", `Bearer ${bearer}`);
  if (etag) headers.set("If-Match", etag);
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const patience = new AbortController();
  setTimeout(() => patience.abort(), TIMEOUT_MS);
  const response = await fetch(url, {
    method,
    headers,
    body: JSON.stringify(body),
    signal: patience.signal,
  });
  if (!response.ok) throw new Problem(await response.json());
  return response;
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export async function get(path, query) {
  return (await call("GET", path, { query })).json();
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Problem ? error.message : "the gateway did not answer";
}

/** @type {{ is_demo: boolean, reads_need_token: boolean }} */
export const about = await (await fetch("ui/about.json")).json();
