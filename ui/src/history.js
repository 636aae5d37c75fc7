// Keeps each tunnel's recent past: fetched once, then extended from each snapshot.

import { get, Problem } from "./api.js";

/** As much as the gateway keeps. */
const KEPT_MS = 3_600_000;
/** Snapshots further apart than this leave a hole, which the gateway is asked to fill. */
export const LONGEST_STEP_MS = 5000;

/** @type {Map<string, { seconds: number, points: Point[] }>} */
const histories = new Map();

/**
 * Forgets the tunnels that are gone, and any history that the snapshot does not continue.
 *
 * @param {Snapshot} snapshot
 */
export function record({ gateway, tunnels }) {
  for (const [name, { points }] of histories) {
    const tunnel = tunnels.find((tunnel) => tunnel.name === name);
    const step = gateway.time_ms - (points.at(-1)?.time_ms ?? 0);
    if (!tunnel || Math.abs(step) > LONGEST_STEP_MS) {
      histories.delete(name);
    } else if (step > 0) {
      points.push(pointOf(tunnel, gateway.time_ms));
      points.splice(0, points.findIndex((point) => point.time_ms >= gateway.time_ms - KEPT_MS));
    }
  }
}

/**
 * @param {Tunnel} tunnel
 * @param {number} time_ms
 * @returns {Point}
 */
function pointOf(tunnel, time_ms) {
  const {
    rdma,
    findings: _findings,
    paths: _paths,
    classes: _classes,
    drops: _drops,
    peer: _peer,
    ...figures
  } = tunnel;
  return { ...figures, time_ms, bytes_at_risk: rdma.bytes_at_risk };
}

/**
 * @param {string} name
 * @param {number} seconds
 * @returns {Promise<Point[]>} At least that much, as far as the gateway has it.
 */
export async function pastOf(name, seconds) {
  const known = histories.get(name);
  if (known && known.seconds >= seconds) return known.points;
  /** @type {Point[]} */
  const points = await get(`tunnels/${encodeURIComponent(name)}/history`, { seconds }).catch((error) => {
    // The tunnel was removed a moment ago.
    if (error instanceof Problem && error.status === 404) return [];
    throw error;
  });
  histories.set(name, { seconds, points });
  return points;
}
