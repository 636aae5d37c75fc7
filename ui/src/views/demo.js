// The demo's controls for its WAN, with farqp and plain RoCE side by side.

import { explain, get } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { capital, count, milliseconds, percent, rate } from "../format.js";
import { LONGEST_STEP_MS } from "../history.js";
import { bar } from "../parts.js";
import { write } from "../sign-in.js";

/** The chart starts this narrow and widens as readings come. */
const SECONDS = { least: 10, most: 60 };

/** @type {{ key: "loss" | "rtt_ms" | "rate_bps", label: string, format: (value: number) => string, stops: number[] }[]} */
const SLIDERS = [
  {
    key: "loss",
    label: "Packet loss",
    format: percent,
    stops: [0, 0.01, 0.1, 0.5, 1, 2, 3, 5, 10, 15, 20, 30].map((share) => share / 100),
  },
  {
    key: "rtt_ms",
    label: "Round-trip time",
    format: milliseconds,
    stops: [1, 2, 5, 10, 20, 30, 50, 80, 100, 150, 200, 300, 600],
  },
  {
    key: "rate_bps",
    label: "Link rate",
    format: rate,
    stops: [10, 20, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000].map((mbps) => mbps * 1e6),
  },
];

export function demoPanel() {
  /** @type {(Demo & { time_ms: number })[]} */
  let readings = [];
  /** @type {DemoConditions | null} */
  let conditions = null;
  /** Writes go one after another. While any waits, the controls show what was asked for. */
  let writes = Promise.resolve();
  let [asked, answered] = [0, 0];
  const refusal = h("p", { class: "refusal", role: "alert" });

  /** @param {Partial<DemoConditions>} change */
  function ask(change) {
    if (!conditions) return;
    conditions = { ...conditions, ...change };
    showControls(conditions);
    const turn = ++asked;
    writes = writes.then(async () => {
      if (turn === asked) {
        await write("PUT", "demo", { body: conditions }).then(
          () => patch(refusal),
          (error) => patch(refusal, `${capital(explain(error))}.`),
        );
      }
      answered = turn;
    });
  }

  const sliders = SLIDERS.map((slider) => {
    const id = `demo-${slider.key}`;
    /** @type {HTMLInputElement} */
    const input = h("input", {
      id,
      type: "range",
      max: slider.stops.length - 1,
      input: () => ask({ [slider.key]: slider.stops[input.valueAsNumber] }),
    });
    const value = h("b");
    return {
      ...slider,
      input,
      value,
      element: h("div", { class: "slider" }, h("label", { for: id }, slider.label), value, input),
    };
  });
  /** @type {HTMLInputElement} */
  const cut = h("input", { type: "checkbox", role: "switch", change: () => ask({ cut: cut.checked }) });

  /** @param {DemoConditions} now */
  function showControls(now) {
    for (const { key, stops, format, input, value } of sliders) {
      const stop = stops.findIndex((stop) => stop >= now[key]);
      input.valueAsNumber = stop < 0 ? stops.length - 1 : stop;
      input.setAttribute("aria-valuetext", format(now[key]));
      patch(value, format(now[key]));
    }
    cut.checked = now.cut;
  }

  const diagram = h("div", { class: "diagram" });
  const scores = h("div", { class: "scores" });
  /** @type {Chart<Demo & { time_ms: number }>} */
  const chart = new Chart({ title: "Goodput of 1 MiB RDMA WRITEs", format: rate, leastTop: 1e6 });
  const element = h(
    "section",
    { class: "card demo" },
    h(
      "div",
      { class: "controls" },
      h("h1", {}, "Make the WAN worse"),
      h(
        "p",
        { class: "muted" },
        "Two pairs of software RDMA hosts cross emulated links that are set alike. One pair goes through farqp.",
      ),
      diagram,
      sliders.map((slider) => slider.element),
      h("label", { class: "switch" }, "Cut the main path", cut),
      refusal,
    ),
    h("div", { class: "results" }, scores, chart.element),
  );

  /** @param {Snapshot} snapshot */
  async function refresh({ gateway, tunnels }) {
    const wasSettled = asked === answered ? asked : -1;
    /** @type {Demo} */
    const demo = await get("demo");
    if (wasSettled === asked) showControls(conditions = demo.conditions);
    if (gateway.time_ms - (readings.at(-1)?.time_ms ?? 0) > LONGEST_STEP_MS) readings = [];
    readings = [...readings.filter(({ time_ms }) => time_ms >= gateway.time_ms - 1000 * SECONDS.most), {
      ...demo,
      time_ms: gateway.time_ms,
    }];
    const seconds = Math.max(
      SECONDS.least,
      Math.min(SECONDS.most, (gateway.time_ms - readings[0].time_ms) / 1000),
    );
    chart.show(readings, [
      { label: "farqp", read: (reading) => reading.farqp.goodput_bps, color: 0 },
      { label: "Plain RoCE", read: (reading) => reading.plain.goodput_bps, color: 1 },
    ], { endMs: gateway.time_ms, seconds });
    const { farqp, plain, conditions: { rate_bps } } = demo;
    patch(scores, score("Through farqp", 0, farqp, rate_bps), score("Plain RoCE", 1, plain, rate_bps));
    const paths = ["Main path", "Backup path"].map((name, index) => {
      const state = tunnels[0]?.paths[index]?.state ?? "down";
      return h("div", { class: `wire ${state}` }, h("span", {}, `${name}: ${state}`));
    });
    patch(
      diagram,
      h("div", { class: "site" }, "a"),
      h("div", { class: "wires" }, paths),
      h("div", { class: "site" }, "b"),
    );
  }

  return { element, refresh };
}

/**
 * @param {string} name
 * @param {number} color
 * @param {DemoReading} reading
 * @param {number} linkBps
 */
function score(name, color, { goodput_bps, latency_p50_ms, latency_p99_ms, failed_qps }, linkBps) {
  const detail = (/** @type {string} */ term, /** @type {string} */ value) =>
    h("div", {}, h("dt", {}, term), h("dd", {}, value));
  const latency = (/** @type {number | null} */ ms) => ms === null ? "–" : milliseconds(Math.round(ms));
  return h(
    "div",
    { class: `score color-${color}` },
    h("h2", {}, name),
    h("b", {}, rate(goodput_bps)),
    bar(goodput_bps / linkBps),
    h(
      "dl",
      {},
      detail("4 KiB median", latency(latency_p50_ms)),
      detail("4 KiB p99", latency(latency_p99_ms)),
      detail("Failed QPs", count(failed_qps)),
    ),
  );
}
