// The first page: whether each tunnel is healthy, at a glance.

import { about, get } from "../api.js";
import { sparkline } from "../chart.js";
import { h, patch } from "../dom.js";
import { count, counted, duration, milliseconds, percent, rate } from "../format.js";
import { pastOf } from "../history.js";
import { badge, card, drops, empty, eventList, facts, gauge, health, prose, tunnelLink } from "../parts.js";
import { demoPanel } from "./demo.js";

const SECONDS = 60;
const RECENT_EVENTS = 6;

/** @returns {View} */
export function overview() {
  const demo = about.is_demo ? demoPanel() : null;
  const live = h("div", { class: "stack" });
  return {
    title: "Overview",
    element: h("div", { class: "stack" }, demo?.element, live),
    async refresh(snapshot) {
      const { gateway, tunnels } = snapshot;
      const span = { endMs: gateway.time_ms, seconds: SECONDS };
      // What needs attention comes first.
      const rank = (/** @type {Tunnel} */ tunnel) => tunnel.up ? tunnel.findings.length > 0 ? 1 : 2 : 0;
      const sorted = [...tunnels].sort((a, b) => rank(a) - rank(b));
      const [events, cards] = await Promise.all([
        get("events", { limit: RECENT_EVENTS }),
        Promise.all(
          sorted.map(async (tunnel) => tunnelCard(tunnel, await pastOf(tunnel.name, SECONDS), span)),
        ),
        demo?.refresh(snapshot),
      ]);
      patch(
        live,
        h("div", { class: "heading" }, h(demo ? "h2" : "h1", {}, headline(tunnels))),
        cards,
        tunnels.length === 0 &&
          h(
            "div",
            { class: "card" },
            empty(
              "Nothing to carry yet",
              h("a", { href: "#/config" }, "Add a tunnel"),
              prose(" to another site. That site needs this one's public key, below, as its `peer_key`."),
            ),
          ),
        h(
          "div",
          { class: "columns" },
          gatewayCard(gateway),
          card("Recent events", h("a", { href: "#/events" }, "All events"), eventList(events)),
        ),
      );
    },
  };
}

/** @param {Tunnel[]} tunnels */
function headline(tunnels) {
  const down = tunnels.filter((tunnel) => !tunnel.up).length;
  const troubled = tunnels.filter((tunnel) => tunnel.findings.length > 0).length;
  if (tunnels.length === 0) return "No tunnels";
  if (tunnels.length === 1) {
    return `The tunnel ${down ? "is down" : troubled ? "needs attention" : "is healthy"}`;
  }
  if (down) return `${down} of ${tunnels.length} tunnels ${down === 1 ? "is" : "are"} down`;
  if (troubled) {
    return `${troubled} of ${tunnels.length} tunnels ${troubled === 1 ? "needs" : "need"} attention`;
  }
  return `All ${tunnels.length} tunnels are healthy`;
}

/**
 * @param {Tunnel} tunnel
 * @param {Point[]} points
 * @param {import("../chart.js").Span} span
 */
function tunnelCard(tunnel, points, span) {
  const { tone, label, verdict } = health(tunnel);
  /** @type {(label: string, read: (figures: Figures) => number, format: (value: number) => string, leastTop: number, color: number) => HTMLElement} */
  const figure = (label, read, format, leastTop, color) =>
    h(
      "div",
      { class: "figure" },
      h("span", { class: "muted" }, label),
      h("b", {}, tunnel.up ? format(read(tunnel)) : "–"),
      sparkline(
        points,
        { label, color, read: (point) => point.up ? read(point) : undefined },
        span,
        leastTop,
      ),
    );
  const working = tunnel.paths.filter((path) => path.state !== "down").length;
  const flows = tunnel.rdma.near_flows + tunnel.rdma.far_flows;
  return h(
    "a",
    { class: `card tunnel ${tone}`, href: tunnelLink(tunnel.name) },
    h(
      "div",
      { class: "about" },
      h("div", { class: "title" }, h("h3", {}, tunnel.name), badge(tone, label)),
      h("p", { class: "verdict" }, verdict),
      h(
        "p",
        { class: "muted" },
        `${working} of ${counted(tunnel.paths.length, "path")} up · ${counted(flows, "flow")}`,
      ),
    ),
    figure("Sent", (now) => now.goodput_tx_bps, rate, 1e6, 0),
    figure("Received", (now) => now.goodput_rx_bps, rate, 1e6, 2),
    figure("Round trip", (now) => now.rtt_ms, milliseconds, 1, 3),
    figure("Loss before FEC", (now) => now.loss_before_fec, percent, 0.01, 1),
  );
}

/** @param {GatewayStatus} gateway */
function gatewayCard({ lan, worker, worker_load, ...gateway }) {
  return card(
    "This gateway",
    h("span", { class: "muted" }, `farqp ${gateway.version}, up for ${duration(gateway.uptime_secs)}`),
    facts([
      ["Worker load", gauge(worker_load, `${count(Math.round(100 * worker_load))}%`)],
      ["LAN", lan.mtu > 0 ? `${lan.interface}, MTU ${lan.mtu}` : lan.interface],
      ["Peers may reach", lan.prefixes.join(", ") || "Nothing"],
      ...drops(gateway.drops, {
        socket_full: worker.wan_receive_drops,
        wan_send_error: worker.wan_send_errors,
        lan_ring_full: worker.lan_receive_drops,
        lan_send_error: worker.lan_send_errors,
      }),
      ["Public key", h("code", { class: "key" }, gateway.public_key)],
    ]),
  );
}
