// Each flow, with what limits it now and what would lift that.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, count, counted, rate, words } from "../format.js";
import { badge, empty, prose, row, tunnelLink } from "../parts.js";
import { refresh } from "../poll.js";
import { tunnelFilter } from "./filter.js";

const PAGE = 50;
/** Each heading, and the API's name for its order. */
const COLUMNS = [
  ["Flow", "hosts"],
  ["State"],
  ["Goodput", "goodput"],
  ["Delivered", "delivered"],
  ["At risk", "bytes_at_risk"],
  ["Duplicates", "duplicates"],
  ["Limited by"],
];
const HEADINGS = COLUMNS.map(([heading]) => heading);
/** @type {Record<Flow["state"], import("../parts.js").Tone>} */
const TONES = { active: "good", idle: "info", pairing: "info", stalled: "warning", failed: "error" };

/**
 * @param {string} tunnel Empty for all.
 * @param {string} sought
 * @returns {View}
 */
export function flowsView(tunnel, sought) {
  const query = { tunnel, search: sought, sort: "goodput", offset: 0, limit: PAGE };
  /** @param {Partial<typeof query>} change */
  function ask(change) {
    Object.assign(query, { offset: 0 }, change);
    return refresh();
  }

  const filter = tunnelFilter("flows", tunnel, (tunnel) => ask({ tunnel }));
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    value: sought,
    placeholder: "Address, name or QP",
    "aria-label": "Search flows",
    input: () => ask({ search: search.value.replace(/\bqp\b/gi, "QP") }),
  });
  const headings = COLUMNS.map(([heading, sort]) =>
    h(
      "th",
      { scope: "col", class: sort && "sortable" },
      sort ? h("button", { click: () => ask({ sort }) }, heading) : heading,
    )
  );
  const [rows, nothing, position] = [h("tbody"), h("div"), h("span", { class: "muted" })];
  const list = h("table", { class: "flows", hidden: true }, h("thead", {}, h("tr", {}, headings)), rows);
  const back = h("button", { click: () => ask({ offset: Math.max(0, query.offset - PAGE) }) }, "Previous");
  const forth = h("button", { click: () => ask({ offset: query.offset + PAGE }) }, "Next");
  const pager = h("div", { class: "actions pager", hidden: true }, back, forth);

  return {
    title: "Flows",
    element: h(
      "div",
      { class: "stack" },
      h(
        "div",
        { class: "heading" },
        h("div", { class: "title" }, h("h1", {}, "Flows"), position),
        h("div", { class: "actions" }, search, filter.element),
      ),
      h("div", { class: "card" }, list, nothing),
      pager,
    ),
    async refresh({ tunnels }) {
      filter.show(tunnels);
      /** @type {{ total: number, flows: Flow[] }} */
      const { total, flows } = await get("flows", query);
      if (flows.length === 0 && query.offset > 0) ask({});
      COLUMNS.forEach(([, sort], index) => {
        headings[index].setAttribute(
          "aria-sort",
          sort !== query.sort ? "none" : sort === "hosts" ? "ascending" : "descending",
        );
      });
      patch(rows, flows.map((flow) => row(HEADINGS, cells(flow))));
      patch(
        position,
        total > PAGE
          ? `${count(query.offset + 1)} to ${count(query.offset + flows.length)} of ${count(total)}`
          : counted(total, "flow"),
      );
      patch(
        nothing,
        total === 0 &&
          (query.search
            ? empty(
              "No flow matches",
              "Search for a part of an address, a host, a process, or a QP's number.",
            )
            : empty("No flows", "One appears when a host sends on an RC queue pair to a remote prefix.")),
      );
      [list.hidden, pager.hidden] = [total === 0, total <= PAGE];
      [back.disabled, forth.disabled] = [query.offset === 0, query.offset + PAGE >= total];
    },
  };
}

/** @param {Flow} flow */
function cells(flow) {
  const end = (/** @type {string} */ host, /** @type {number | null} */ qpn) =>
    h("span", { class: "end" }, h("b", {}, host), h("span", { class: "muted" }, ` QP ${qpn ?? "?"}`));
  const mode = flow.completion + (flow.rule === null ? "" : ` by rule ${flow.rule}`);
  return [
    [
      end(flow.requester, flow.requester_qpn),
      " → ",
      end(flow.responder, flow.responder_qpn),
      flow.process !== null &&
      h(
        "p",
        { class: "process" },
        h("b", {}, flow.process.name),
        flow.process.pid === null ? " in the kernel" : ` pid ${flow.process.pid}`,
        " on ",
        h("a", { href: "#/hosts" }, flow.process.host),
      ),
      h(
        "p",
        { class: "muted" },
        "Tunnel ",
        h("a", { href: tunnelLink(flow.tunnel) }, flow.tunnel),
        ` · ${mode}`,
        flow.class !== null && ` · class ${flow.class}`,
      ),
    ],
    badge(TONES[flow.state], words(flow.state)),
    rate(flow.goodput_bps),
    bytes(flow.delivered_bytes),
    bytes(flow.bytes_at_risk),
    count(flow.duplicates),
    flow.limit
      ? [
        h("b", {}, words(flow.limit).replace("Read", "READ")),
        h("p", { class: "muted" }, prose(flow.advice ?? "")),
      ]
      : h("p", { class: "muted" }, flow.role === "far" ? "Known at the requester's site." : "–"),
  ];
}
