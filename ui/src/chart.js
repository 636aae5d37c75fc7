// Time charts in SVG, read out by pointer or by the arrow keys.

import { h, patch, svg } from "./dom.js";
import { clock, duration } from "./format.js";
import { LONGEST_STEP_MS } from "./history.js";

/** The drawing's own units. CSS stretches it to fit. */
const [WIDTH, HEIGHT] = [1000, 100];
/** Longer spans are drawn as this many averages. */
const MAX_COLUMNS = 300;
const GRID_LINES = 4;
const COLORS = 6;

/** @typedef {{ time_ms: number, up?: boolean }} Timed */
/**
 * @template P
 * @typedef {{ label: string, read: (point: P) => number | undefined, color?: number }} Series
 */
/** @typedef {{ timeMs: number, isDown: boolean, follows: boolean, values: (number | undefined)[] }} Column */
/** @typedef {{ endMs: number, seconds: number }} Span */

/**
 * @template {Timed} P
 * @param {P[]} points
 * @param {Series<P>[]} series
 * @param {Span} span
 * @returns {Column[]}
 */
function columnsOf(points, series, { endMs, seconds }) {
  const columnMs = seconds > MAX_COLUMNS ? 1000 * seconds / MAX_COLUMNS : 1;
  /** @type {P[][]} */
  const groups = [];
  for (const point of points.filter((point) => point.time_ms >= endMs - 1000 * seconds)) {
    // By the clock and not by the count, so that old averages stay as they are.
    const last = groups.at(-1);
    if (last && Math.floor(last[0].time_ms / columnMs) === Math.floor(point.time_ms / columnMs)) {
      last.push(point);
    } else groups.push([point]);
  }
  return groups.map((group, index) => ({
    timeMs: group[group.length - 1].time_ms,
    isDown: group.some((point) => point.up === false),
    follows: group[0].time_ms - (groups[index - 1]?.at(-1)?.time_ms ?? 0) <= LONGEST_STEP_MS,
    values: series.map(({ read }) => {
      const known = group.flatMap((point) => read(point) ?? []);
      return known.length > 0 ? sum(known) / known.length : undefined;
    }),
  }));
}

/** @param {(number | undefined)[]} values */
function sum(values) {
  return values.reduce((/** @type {number} */ total, value) => total + (value ?? 0), 0);
}

/**
 * The least top that puts each grid line on a round number.
 *
 * @param {number} highest
 * @param {boolean} isBinary
 */
function roundTop(highest, isBinary) {
  const least = 1.05 * highest / GRID_LINES;
  if (isBinary) return GRID_LINES * 2 ** Math.ceil(Math.log2(least));
  const decade = 10 ** Math.floor(Math.log10(least));
  return GRID_LINES * decade * ([1, 1.5, 2, 2.5, 3, 4, 5].find((step) => step * decade >= least) ?? 10);
}

/**
 * @param {number} timeMs
 * @param {Span} span
 */
function xOf(timeMs, { endMs, seconds }) {
  return Math.min(WIDTH, WIDTH * (1 - (endMs - timeMs) / (1000 * seconds)));
}

/**
 * One series as a line over a shaded area, broken where nothing is known.
 *
 * @param {Column[]} columns
 * @param {number} index
 * @param {{ span: Span, top: number, isStacked: boolean, color: number }} how
 */
function shape(columns, index, { span, top, isStacked, color }) {
  /** @type {{ upper: string, lower: string }[][]} */
  const runs = [[]];
  for (const { timeMs, follows, values } of columns) {
    const value = values[index];
    if (!follows || value === undefined) runs.push([]);
    if (value === undefined) continue;
    const floor = isStacked ? sum(values.slice(0, index)) : 0;
    const [upper, lower] = [floor + value, floor].map((level) =>
      `${xOf(timeMs, span).toFixed(1)},${(HEIGHT * (1 - level / top)).toFixed(2)}`
    );
    runs[runs.length - 1].push({ upper, lower });
  }
  const drawn = runs.filter((run) => run.length > 0);
  const lines = drawn.map((run) => `M${run.map(({ upper }) => upper).join("L")}`);
  const areas = drawn.map((run, at) => `${lines[at]}L${run.map(({ lower }) => lower).reverse().join("L")}Z`);
  return svg(
    "g",
    { class: `color-${color}` },
    svg("path", { class: "area", d: areas.join("") }),
    !isStacked && svg("path", { class: "line", d: lines.join("") }),
  );
}

/**
 * @param {Column[]} columns
 * @param {Span} span
 * @param {SVGElement[]} shapes
 */
function drawing(columns, span, shapes) {
  const outages = columns.flatMap(({ isDown, timeMs, follows }, at) =>
    isDown && follows && at > 0
      ? `M${xOf(columns[at - 1].timeMs, span)},0H${xOf(timeMs, span)}V${HEIGHT}H${
        xOf(columns[at - 1].timeMs, span)
      }Z`
      : []
  );
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, svg("path", { class: "outage", d: outages.join("") }), shapes);
}

/**
 * A small line without axes.
 *
 * @template {Timed} P
 * @param {P[]} points
 * @param {Series<P>} series
 * @param {Span} span
 * @param {number} leastTop Keeps noise from filling the picture.
 */
export function sparkline(points, series, span, leastTop) {
  const columns = columnsOf(points, [series], span);
  const top = 1.15 * Math.max(leastTop, ...columns.map(({ values }) => sum(values)));
  const line = shape(columns, 0, { span, top, isStacked: false, color: series.color ?? 0 });
  return h("div", { class: "sparkline" }, drawing(columns, span, [line]));
}

/** @template {Timed} P */
export class Chart {
  /** @type {Column[]} */
  #columns = [];
  /** @type {Series<P>[]} */
  #series = [];
  /** @type {Span} */
  #span = { endMs: 0, seconds: 60 };
  /**
   * How far before the right edge the reader is looking, if at all.
   *
   * @type {number | null}
   */
  #agoMs = null;
  #options;
  #picture = h("div", { class: "picture" });
  #cursor = h("div", { class: "cursor", hidden: true });
  #axis = h("div", { class: "time-axis" });
  #legend = h("ul", { class: "legend" });

  /**
   * @param {object} options
   * @param {string} options.title
   * @param {string} [options.note]
   * @param {(value: number) => string} options.format
   * @param {number} options.leastTop
   * @param {boolean} [options.isStacked]
   * @param {boolean} [options.isBinary] Puts the grid on powers of two.
   */
  constructor(options) {
    this.#options = options;
    const plot = h(
      "div",
      {
        class: "plot",
        tabindex: 0,
        role: "img",
        "aria-label": `${options.title} over time. The arrow keys read it out.`,
      },
      this.#picture,
      this.#cursor,
    );
    plot.onpointermove = plot.onpointerdown = (event) => {
      const { right, width } = plot.getBoundingClientRect();
      this.#look(1000 * this.#span.seconds * (right - event.clientX) / width);
    };
    plot.onpointerleave = plot.onblur = () => this.#look(null);
    plot.onkeydown = (event) => {
      const steps = { ArrowLeft: 1, ArrowRight: -1 }[event.key];
      if (steps) this.#look((this.#agoMs ?? 0) + steps * 1000 * this.#span.seconds / 60);
    };
    const caption = h(
      "figcaption",
      {},
      h("h3", {}, options.title),
      options.note && h("p", { class: "muted" }, options.note),
    );
    this.element = h(
      "figure",
      { class: options.isStacked ? "chart stacked" : "chart" },
      caption,
      plot,
      this.#axis,
      this.#legend,
    );
  }

  /**
   * @param {P[]} points
   * @param {Series<P>[]} series
   * @param {Span} span
   */
  show(points, series, span) {
    const { format, leastTop, isStacked = false, isBinary = false } = this.#options;
    const columns = columnsOf(points, series, span);
    [this.#columns, this.#series, this.#span] = [columns, series, span];
    const heights = columns.flatMap(({ values }) =>
      isStacked ? sum(values) : values.map((value) => value ?? 0)
    );
    const top = roundTop(Math.max(leastTop, ...heights), isBinary);
    const grid = Array.from(
      { length: GRID_LINES + 1 },
      (_, line) =>
        h(
          "div",
          { class: "grid-line", style: `bottom:${100 * line / GRID_LINES}%` },
          h("span", {}, line > 0 ? format(top * line / GRID_LINES) : "0"),
        ),
    );
    const shapes = series.map((_, index) =>
      shape(columns, index, { span, top, isStacked, color: this.#color(index) })
    );
    patch(this.#picture, grid, drawing(columns, span, shapes.reverse()));
    const ticks = [`${duration(span.seconds)} ago`, "now"];
    patch(this.#axis, ticks.map((tick) => h("span", {}, tick)));
    this.#look(this.#agoMs);
  }

  /** @param {number} index */
  #color(index) {
    return this.#series[index].color ?? index % COLORS;
  }

  /** @param {number | null} agoMs */
  #look(agoMs) {
    this.#agoMs = agoMs === null ? null : Math.max(0, Math.min(agoMs, 1000 * this.#span.seconds));
    const wantedMs = this.#span.endMs - (this.#agoMs ?? 0);
    const distance = (/** @type {Column} */ column) => Math.abs(column.timeMs - wantedMs);
    /** @type {Column | undefined} */
    const column = this.#columns.reduce((a, b) => distance(a) < distance(b) ? a : b, this.#columns[0]);
    this.#cursor.hidden = agoMs === null || !column;
    if (column) {
      const share = xOf(column.timeMs, this.#span) / WIDTH;
      this.#cursor.style.setProperty("--at", `${100 * share}%`);
      patch(this.#cursor, h("span", {}, clock(column.timeMs), column.isDown && ", down"));
    }
    patch(
      this.#legend,
      this.#series.map(({ label }, index) => {
        const value = column?.values[index];
        return h(
          "li",
          { class: `color-${this.#color(index)}` },
          h("span", {}, label),
          h("b", {}, value === undefined ? "–" : this.#options.format(value)),
        );
      }),
    );
  }
}
