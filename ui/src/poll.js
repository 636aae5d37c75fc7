// Reads the gateway once a second for the page that is open, and knows how fresh that is.

import { about, get, Problem, token } from "./api.js";
import { record } from "./history.js";

const INTERVAL_MS = 1000;
/** The gateway renews its figures four times a second. */
const STALE_AFTER_MS = 3500;

/** @typedef {"connecting" | "live" | "stale" | "disconnected" | "locked"} Connection */

/** @type {(snapshot: Snapshot) => Promise<void>} */
let listener = () => Promise.resolve();
/** @type {Snapshot | null} */
let latest = null;
let freshAt = 0;
let hasFailed = false;
let isPolling = false;
let isWantedAgain = false;

/**
 * @param {(snapshot: Snapshot) => Promise<void>} show
 * @param {() => void} showConnection
 */
export function startPolling(show, showConnection) {
  listener = show;
  const tick = () => {
    if (!document.hidden && !isPolling) refresh().then(showConnection);
    showConnection();
  };
  setInterval(tick, INTERVAL_MS);
  document.addEventListener("visibilitychange", tick);
  tick();
}

/** Reads at once. One read runs at a time, so that an old answer never replaces a newer one. */
export async function refresh() {
  isWantedAgain = true;
  if (isPolling) return;
  isPolling = true;
  while (isWantedAgain && !isLocked()) {
    isWantedAgain = false;
    await readOnce();
  }
  isPolling = false;
}

async function readOnce() {
  try {
    const [gateway, tunnels] = await Promise.all([get("status"), get("tunnels")]);
    if (gateway.time_ms !== latest?.gateway.time_ms) freshAt = performance.now();
    latest = { gateway, tunnels };
    record(latest);
    await listener(latest);
    hasFailed = false;
  } catch (error) {
    hasFailed = true;
    if (error instanceof Problem && error.status === 401) token.set(null);
    else console.warn(error);
  }
}

function isLocked() {
  return about.reads_need_token && !token.get();
}

/** @returns {{ state: Connection, ageSecs: number, latest: Snapshot | null }} */
export function connection() {
  const ageMs = performance.now() - freshAt;
  const state = isLocked()
    ? "locked"
    : hasFailed
    ? "disconnected"
    : !latest
    ? "connecting"
    : ageMs > STALE_AFTER_MS
    ? "stale"
    : "live";
  return { state, ageSecs: ageMs / 1000, latest };
}
