// Turns numbers into what people read.

/** @param {number} value */
function digits(value) {
  return String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step - 0.5 && unit < units.length - 1; unit++) value /= step;
  return `${digits(value)} ${units[unit]}`;
}

/** @param {number} bps */
export const rate = (bps) => scaled(bps, 1000, ["b/s", "kb/s", "Mb/s", "Gb/s"]);

/** @param {number} count */
export const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

/** @param {number} ms */
export const milliseconds = (ms) => scaled(ms, 1000, ["ms", "s"]);

/** @param {number} fraction */
export function percent(fraction) {
  return fraction > 0 && fraction < 0.0001 ? "<0.01%" : `${digits(Number((100 * fraction).toFixed(2)))}%`;
}

/** @param {number} value */
export const count = (value) => value.toLocaleString("en");

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} secs */
export function duration(secs) {
  if (secs < 120) return `${Math.round(secs)} s`;
  if (secs < 7200) return `${Math.round(secs / 60)} min`;
  return secs < 172_800 ? `${Math.round(secs / 3600)} h` : `${Math.round(secs / 86_400)} days`;
}

/** @param {number} timeMs */
export function clock(timeMs) {
  const time = new Date(timeMs);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
}

/** @param {string} name Like `far_lan`. */
export function words(name) {
  return capital(
    name.replaceAll("_", " ").replace(
      /\b(api|cpu|dscp|fec|icrc|ip|lan|tls|wan)\b/g,
      (word) => word.toUpperCase(),
    ),
  );
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
