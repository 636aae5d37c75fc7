// Narrows a page to one tunnel, which its address names.

import { h, patch } from "../dom.js";

/**
 * @param {string} page
 * @param {string} chosen Empty for all tunnels.
 * @param {(name: string) => unknown} choose
 */
export function tunnelFilter(page, chosen, choose) {
  const element = h("select", { "aria-label": "Tunnel" });
  element.onchange = () => {
    chosen = element.value;
    history.replaceState(null, "", `#/${page}/${encodeURIComponent(chosen)}`);
    choose(chosen);
  };
  /** @param {Tunnel[]} tunnels */
  function show(tunnels) {
    const names = new Set(["", ...tunnels.map((tunnel) => tunnel.name), chosen]);
    patch(element, [...names].map((name) => h("option", { value: name }, name || "All tunnels")));
    element.value = chosen;
  }
  show([]);
  return { element, show };
}
