// Each host that has an agent: its health, its probes, and the processes that own its QPs.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, counted, duration, milliseconds, words } from "../format.js";
import { badge, card, empty, prose, sentence, table } from "../parts.js";

/** @type {Record<Host["state"], import("../parts.js").Tone>} */
const TONES = { faulty: "error", silent: "warning", healthy: "good" };
const ORDER = Object.keys(TONES);
/** @type {Record<Leg, string>} */
const LEGS = {
  near_host: "This host",
  near_lan: "Near LAN",
  tunnel: "Tunnel",
  far_lan: "Far LAN",
  far_host: "Far host",
  unknown: "Leg unknown",
};

/** @returns {View} */
export function hostsView() {
  const [summary, list] = [h("span", { class: "muted" }), h("div", { class: "stack hosts" })];
  return {
    title: "Hosts",
    element: h("div", { class: "stack" }, h("div", { class: "title" }, h("h1", {}, "Hosts"), summary), list),
    async refresh() {
      /** @type {Host[]} */
      const hosts = await get("hosts");
      hosts.sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
      const healthy = hosts.filter((host) => host.state === "healthy").length;
      patch(summary, hosts.length > 0 && `${count(healthy)} of ${counted(hosts.length, "host")} healthy`);
      patch(list, hosts.length > 0 ? hosts.map(hostCard) : h("div", { class: "card" }, noHosts()));
    },
  };
}

function noHosts() {
  return empty(
    "No hosts",
    prose("Agents are optional. `farqp hosts add` makes a token, with which `farqp-agent run` on a host "),
    "names the process behind each flow and tests the way to other sites.",
  );
}

/** @param {Host} host */
function hostCard(host) {
  const heard = host.report_age_secs === null
    ? "No report since the gateway started"
    : `Agent ${host.agent_version}, reported ${duration(host.report_age_secs)} ago`;
  const ports = host.ports.map((port) =>
    ` · ${port.name}${port.interface === null ? "" : ` on ${port.interface}`}, ` +
    (port.is_active ? `RoCE MTU ${port.roce_mtu}` : "down")
  );
  return card(
    h("span", { class: "title" }, host.name, badge(TONES[host.state], words(host.state))),
    h("span", { class: "muted" }, heard),
    h(
      "div",
      { class: "stack" },
      h("p", { class: "muted" }, host.addresses.join(", "), ports),
      h("div", { class: "findings" }, host.findings.map(notice)),
      host.state === "silent"
        ? h("p", {}, prose("Check that `farqp-agent run` is running there. Traffic doesn't depend on it."))
        : h("div", { class: "columns" }, processTable(host), probeTable(host.probes)),
    ),
  );
}

/** @param {Host["findings"][number]} finding */
function notice({ verdict, message, fix }) {
  // A message may start with a device's name, which must keep its case.
  return h("div", { class: `notice ${verdict}` }, h("p", {}, prose(message)), fix && h("code", {}, fix));
}

/** @param {Host} host */
function processTable({ processes }) {
  if (processes.length === 0) return h("p", { class: "muted" }, "No process has a connected QP.");
  return table(
    ["Process", "Pid", "Port", "QPs"],
    processes.map(({ name, pid, port, qps }) => [
      h("a", { href: `#/flows//${encodeURIComponent(name)}` }, name),
      pid ?? "kernel",
      port,
      count(qps),
    ]),
  );
}

/** @param {Probe[]} probes */
function probeTable(probes) {
  if (probes.length === 0) return h("p", { class: "muted" }, "No probe has run.");
  return table(
    ["Probe of", "Result"],
    probes.map(({ remote, latency_ms, failure }) => [
      h("span", { class: "end" }, remote),
      failure
        ? [badge("error", LEGS[failure.leg]), h("p", {}, sentence(failure.message))]
        : [badge("good", "Passed"), latency_ms !== null && ` ${milliseconds(latency_ms)} round trip`],
    ]),
  );
}
