// One tunnel: its charts, paths, classes, LAN and events.

import { get } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { bytes, count, duration, milliseconds, percent, rate } from "../format.js";
import { pastOf } from "../history.js";
import {
  badge,
  card,
  drops,
  empty,
  eventList,
  facts,
  gauge,
  health,
  pathBadge,
  segments,
  sentence,
  table,
} from "../parts.js";
import { refresh } from "../poll.js";

/** @typedef {import("../chart.js").Series<Point>} Series */

const RECENT_EVENTS = 10;
/** @type {Record<string, string>} */
const CONGESTION = {
  starting: "Not yet at its limit",
  cruising: "Keeps a short queue",
  policed: "Held by a policer or a shallow buffer",
  competing: "Shares a full link",
  testing: "Testing the cause of a queue or loss",
};

/** @type {{ options: ConstructorParameters<typeof Chart>[0], series: (tunnel: Tunnel) => Series[] }[]} */
const CHARTS = [
  {
    options: { title: "Goodput", note: "RDMA payload that was delivered.", format: rate, leastTop: 1e6 },
    series: () => [
      { label: "Sent", read: (point) => point.goodput_tx_bps },
      { label: "Received", read: (point) => point.goodput_rx_bps, color: 2 },
    ],
  },
  {
    options: {
      title: "Loss",
      note: "What parity doesn't restore is resent. Hosts see neither.",
      format: percent,
      leastTop: 0.009,
    },
    series: () => [
      { label: "Before FEC", read: (point) => point.up ? point.loss_before_fec : undefined, color: 1 },
      { label: "After FEC", read: (point) => point.up ? point.loss_after_fec : undefined, color: 4 },
    ],
  },
  {
    options: {
      title: "Round trip",
      note: "On the best path, queues included.",
      format: milliseconds,
      leastTop: 0.9,
    },
    series: () => [{ label: "RTT", read: (point) => point.up ? point.rtt_ms : undefined, color: 3 }],
  },
  {
    options: {
      title: "On the wire",
      note: "All that this site sends on the WAN.",
      format: rate,
      leastTop: 1e6,
      isStacked: true,
    },
    series: () => [
      { label: "Payload", read: (point) => point.wire_payload_bps },
      { label: "Headers and probes", read: (point) => point.wire_headers_bps, color: 5 },
      { label: "Parity", read: (point) => point.wire_parity_bps, color: 2 },
      { label: "Resends", read: (point) => point.wire_resends_bps, color: 1 },
    ],
  },
  {
    options: { title: "By path", format: rate, leastTop: 1e6, isStacked: true },
    series: ({ paths }) =>
      paths.map((_, index) => ({ label: `Path ${index}`, read: (point) => point.path_bps[index] })),
  },
  {
    options: { title: "By class", format: rate, leastTop: 1e6, isStacked: true },
    // A point from before the classes changed has them in other places.
    series: ({ classes }) =>
      classes.map(({ name }, index) => ({
        label: name,
        read: (point) => point.class_bps.length === classes.length ? point.class_bps[index] : undefined,
      })),
  },
  {
    options: {
      title: "Bytes at risk",
      note: "Completed early and not yet placed.",
      format: bytes,
      leastTop: 900_000,
      isBinary: true,
    },
    series: () => [{ label: "At risk", read: (point) => point.bytes_at_risk, color: 4 }],
  },
];

/** Stays as chosen from one tunnel to the next. */
let seconds = 60;

/**
 * @param {string} name
 * @returns {View}
 */
export function tunnelView(name) {
  const charts = CHARTS.map(({ options, series }) => ({
    series,
    chart: /** @type {Chart<Point>} */ (new Chart(options)),
  }));
  const frames = charts.map(({ chart }) => h("div", { class: "card" }, chart.element));
  const [summary, findings, paths, details] = [
    h("div"),
    h("div", { class: "findings" }),
    h("div"),
    h("div", { class: "stack" }),
  ];
  const range = segments(
    "Time range",
    [[60, "1 min"], [900, "15 min"], [3600, "1 hour"]],
    seconds,
    (chosen) => {
      seconds = chosen;
      return refresh();
    },
  );
  const page = h(
    "div",
    { class: "stack", hidden: true },
    h("div", { class: "heading" }, summary, range),
    findings,
    h("div", { class: "columns" }, frames.slice(0, 4)),
    paths,
    h("div", { class: "columns three" }, frames.slice(4)),
    details,
  );
  const missing = h(
    "div",
    { hidden: true },
    empty(`There is no tunnel “${name}”`, h("a", { href: "#/" }, "See all tunnels")),
  );

  return {
    title: `Tunnel ${name}`,
    element: h("div", {}, page, missing),
    async refresh({ gateway, tunnels }) {
      const tunnel = tunnels.find((tunnel) => tunnel.name === name);
      [page.hidden, missing.hidden] = [!tunnel, Boolean(tunnel)];
      if (!tunnel) return;
      const span = { endMs: gateway.time_ms, seconds };
      const [points, events] = await Promise.all([
        pastOf(name, seconds),
        get("events", { tunnel: name, limit: RECENT_EVENTS }),
      ]);
      const { tone, label, verdict } = health(tunnel);
      const link = (/** @type {string} */ page, /** @type {string} */ text) =>
        h("a", { href: `#/${page}/${encodeURIComponent(name)}` }, text);

      patch(
        summary,
        h("div", { class: "title" }, h("h1", {}, `Tunnel ${name}`), badge(tone, label)),
        tunnel.findings.length === 0 && h("p", { class: "muted" }, verdict),
      );
      patch(
        findings,
        tunnel.findings.map(({ severity, message }) =>
          h("div", { class: `notice ${severity}` }, h("p", {}, sentence(message)))
        ),
      );
      charts.forEach(({ chart, series }) => chart.show(points, series(tunnel), span));
      patch(paths, card("Paths", null, pathTable(tunnel)));
      patch(
        details,
        h(
          "div",
          { class: "columns three" },
          card("Flows", link("flows", "See each flow"), flowFacts(tunnel)),
          card("LAN health", h("span", { class: "muted" }, "Since the start"), lanFacts(tunnel)),
          card("Peer and WAN", null, peerFacts(tunnel)),
        ),
        card("Events", link("events", "All events"), eventList(events)),
      );
    },
  };
}

/** @param {Tunnel} tunnel */
function pathTable({ paths, path_bps }) {
  const rows = paths.map((path, index) => {
    const measured = (/** @type {string} */ text) => path.state === "down" ? "–" : text;
    return [
      [
        h("b", {}, `Path ${index} `),
        h("span", { class: "muted" }, `${path.local} → ${path.remote ?? "wherever the peer calls from"}`),
      ],
      pathBadge(path.state),
      measured(rate(path_bps[index])),
      measured(milliseconds(path.rtt_ms)),
      measured(milliseconds(Math.round(10 * Math.max(0, path.rtt_ms - path.base_rtt_ms)) / 10)),
      measured(percent(path.loss_before_fec)),
      measured(String(path.mtu)),
      path.state !== "up" ? "–" : path.rate_capped ? "At its configured rate" : CONGESTION[path.congestion],
    ];
  });
  return table(["Path", "State", "Sending", "Round trip", "Queueing", "Loss", "MTU", "Congestion"], rows);
}

/** @param {Tunnel} tunnel */
function flowFacts({ rdma, limits, classes }) {
  return facts([
    ["From this site", gauge(rdma.near_flows / limits.flows, count(rdma.near_flows))],
    ["To this site", gauge(rdma.far_flows / limits.flows, count(rdma.far_flows))],
    ["Memory held", gauge(rdma.held_memory_bytes / limits.memory_bytes, bytes(rdma.held_memory_bytes))],
    ["Failed", count(rdma.flows_failed)],
    ["Early data lost", bytes(rdma.early_lost_bytes)],
    ...classes.map((
      { name, queued_bytes },
    ) => /** @type {[string, string]} */ ([`Queued in ${name}`, bytes(queued_bytes)])),
  ]);
}

/** @param {Tunnel} tunnel */
function lanFacts({ rdma }) {
  return facts([
    ["Resent by hosts", count(rdma.duplicate_requests)],
    ["Resent to hosts", count(rdma.lan_resends)],
    ["Sequence NAKs sent", count(rdma.sequence_naks_sent)],
    ["RNR NAKs received", count(rdma.rnr_naks_received)],
    ["CNPs sent / received", `${count(rdma.cnps_sent)} / ${count(rdma.cnps_received)}`],
    ...drops(rdma.drops),
  ]);
}

/** @param {Tunnel} tunnel */
function peerFacts({ peer: { site }, session_age_secs, ...tunnel }) {
  return facts([
    ["Site", site?.name ?? "Never heard from"],
    ["Version", site?.version ?? "–"],
    ["Its LAN's MTU", site?.lan_mtu || "–"],
    ["Last handshake", session_age_secs === null ? "Never" : `${duration(session_age_secs)} ago`],
    ...drops(tunnel.drops),
  ]);
}
