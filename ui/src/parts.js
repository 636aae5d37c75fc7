// Pieces that several pages show.

import { h } from "./dom.js";
import { capital, clock, count, percent, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warning" | "error" | "info"} Tone */

/** Less loss than this is not worth a word. */
const NOTABLE_LOSS = 0.001;

/**
 * @param {Tone} tone
 * @param {string} label
 */
export function badge(tone, label) {
  return h("span", { class: `badge ${tone}` }, label);
}

/** @param {string} text The gateway puts keys and commands between backticks. */
export function prose(text) {
  return text.split("`").map((part, index) => index % 2 === 1 ? h("code", {}, part) : part);
}

/** @param {string} message One of the gateway's, which has no capital and no full stop. */
export function sentence(message) {
  return prose(`${message.startsWith("farqp") ? message : capital(message)}.`);
}

/** @param {string} name */
export function tunnelLink(name) {
  return `#/tunnels/${encodeURIComponent(name)}`;
}

/**
 * @param {Tunnel} tunnel
 * @returns {{ tone: Tone, label: string, verdict: Child[] }}
 */
export function health({ up, findings, verdict, loss_before_fec, goodput_tx_bps, goodput_rx_bps }) {
  if (findings.length > 0) {
    return { tone: findings[0].severity, label: up ? "Needs attention" : "Down", verdict: sentence(verdict) };
  }
  const doing = goodput_tx_bps + goodput_rx_bps === 0
    ? "Up, and waiting for RDMA traffic."
    : loss_before_fec >= NOTABLE_LOSS
    ? `Carrying RDMA, and hiding ${percent(loss_before_fec)} loss from the hosts.`
    : "Carrying RDMA over a clean link.";
  return { tone: "good", label: "Healthy", verdict: [doing] };
}

/** @param {PathState} state */
export function pathBadge(state) {
  /** @type {Record<PathState, Tone>} */
  const tones = { up: "good", standby: "info", silent: "warning", down: "error" };
  return badge(tones[state], words(state));
}

/**
 * @param {Child} title
 * @param {Child} aside
 * @param {(Child | Child[])[]} children
 */
export function card(title, aside, ...children) {
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), ...children);
}

/**
 * @param {string} title
 * @param {(Child | Child[])[]} advice
 */
export function empty(title, ...advice) {
  return h("div", { class: "empty" }, h("h3", {}, title), h("p", { class: "muted" }, ...advice));
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    { class: "facts" },
    pairs.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
  );
}

/**
 * The reasons that have dropped anything, for `facts`.
 *
 * @param {Counts[]} tables
 * @returns {[string, Child][]}
 */
export function drops(...tables) {
  const found = tables.flatMap((table) => Object.entries(table)).filter(([, packets]) => packets > 0);
  return found.length === 0
    ? [["Drops", "None"]]
    : found.map(([reason, packets]) => [`Drops: ${words(reason)}`, count(packets)]);
}

/**
 * @param {number} share
 * @param {string} label
 */
export function gauge(share, label) {
  const tone = share >= 0.9 ? "error" : share >= 0.7 ? "warning" : "good";
  return h("span", { class: `gauge ${tone}` }, label, bar(share));
}

/** @param {number} share */
export function bar(share) {
  return h("span", { class: "bar", style: `--share:${Math.min(100, 100 * share).toFixed(1)}%` });
}

/**
 * On a phone each row becomes a block, in which each cell shows its own heading.
 *
 * @param {string[]} headings
 * @param {(Child | Child[])[]} cells
 */
export function row(headings, cells) {
  return h(
    "tr",
    {},
    cells.map((cell, index) => h("td", { "data-heading": headings[index] }, h("div", {}, cell))),
  );
}

/**
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  return h("table", {}, head, h("tbody", {}, rows.map((cells) => row(headings, cells))));
}

/** @param {JournalEvent[]} events Oldest first. */
export function eventList(events) {
  if (events.length === 0) {
    return empty("No events", "Failures, outages and changes of the config will be listed here.");
  }
  const item = (/** @type {JournalEvent} */ { time_ms, severity, tunnel, message }) =>
    h(
      "li",
      { class: severity },
      h("time", { datetime: new Date(time_ms).toISOString() }, clock(time_ms)),
      h(
        "p",
        {},
        severity !== "info" && badge(severity, words(severity)),
        tunnel !== null && h("a", { href: tunnelLink(tunnel) }, tunnel),
        sentence(message),
      ),
    );
  return h("ol", { class: "events" }, events.map(item).reverse());
}

/**
 * One choice among a few, which the arrow keys change.
 *
 * @template {string | number} T
 * @param {string} name
 * @param {[T, string][]} choices
 * @param {T} chosen
 * @param {(value: T) => unknown} choose
 */
export function segments(name, choices, chosen, choose) {
  const segment = (/** @type {[T, string]} */ [value, label]) =>
    h(
      "label",
      {},
      h("input", { type: "radio", name, checked: value === chosen, change: () => choose(value) }),
      h("span", {}, label),
    );
  return h("div", { class: "segments", role: "radiogroup", "aria-label": name }, choices.map(segment));
}
