// The journal, newest first.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { eventList } from "../parts.js";
import { refresh } from "../poll.js";
import { tunnelFilter } from "./filter.js";

const PAGE = 100;

/**
 * @param {string} tunnel Empty for all.
 * @returns {View}
 */
export function eventsView(tunnel) {
  /**
   * Where each older page that was opened begins.
   *
   * @type {number[]}
   */
  let marks = [];
  let oldestId = 0;
  /** @param {number[]} next */
  function turnTo(next) {
    marks = next;
    return refresh();
  }

  const filter = tunnelFilter("events", tunnel, (name) => {
    tunnel = name;
    return turnTo([]);
  });
  const list = h("div", { class: "card" });
  const newer = h("button", { click: () => turnTo(marks.slice(0, -1)) }, "Newer");
  const older = h("button", { click: () => turnTo([...marks, oldestId]) }, "Older");
  const pager = h("div", { class: "actions pager", hidden: true }, newer, older);

  return {
    title: "Events",
    element: h(
      "div",
      { class: "stack" },
      h("div", { class: "heading" }, h("h1", {}, "Events"), filter.element),
      list,
      pager,
    ),
    async refresh({ tunnels }) {
      filter.show(tunnels);
      // One more than is shown tells whether there is an older page.
      /** @type {JournalEvent[]} */
      const events = await get("events", { tunnel, before: marks.at(-1), limit: PAGE + 1 });
      const shown = events.slice(-PAGE);
      oldestId = shown[0]?.id ?? 0;
      patch(list, eventList(shown));
      [newer.disabled, older.disabled] = [marks.length === 0, events.length <= PAGE];
      pager.hidden = newer.disabled && older.disabled;
    },
  };
}
