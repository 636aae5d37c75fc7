// Shows the page that the address names, and keeps it fresh.

import { token } from "./api.js";
import { find, h, patch } from "./dom.js";
import { showNotices } from "./notices.js";
import { empty } from "./parts.js";
import { connection, refresh, startPolling } from "./poll.js";
import { signIn } from "./sign-in.js";
import { startTheme } from "./theme.js";
import { configView } from "./views/config.js";
import { eventsView } from "./views/events.js";
import { flowsView } from "./views/flows.js";
import { hostsView } from "./views/hosts.js";
import { overview } from "./views/overview.js";
import { referenceView } from "./views/reference.js";
import { tunnelView } from "./views/tunnel.js";

const main = find("main");
const account = find("#account");
const locked = empty(
  "This gateway needs a token",
  h("button", { class: "primary", click: () => signIn().then(navigate) }, "Sign in"),
);

/** @type {View} */
let view;

/** The demo's link carries its token, which should stay out of the address bar and of bookmarks. */
function takeTokenFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) return;
  if (/^[!-~]+$/.test(given)) token.set(given);
  history.replaceState(null, "", "#/");
}

function route() {
  const [, page = "", ...rest] = location.hash.split("/");
  // Unlike decodeURIComponent, this takes a mangled link too.
  const [tunnel = "", search = ""] = rest.map((part) => new URLSearchParams(`a=${part}`).get("a") ?? "");
  const pages = new Map([
    ["tunnels", () => tunnelView(tunnel)],
    ["flows", () => flowsView(tunnel, search)],
    ["hosts", hostsView],
    ["events", () => eventsView(tunnel)],
    ["config", configView],
    ["api", referenceView],
  ]);
  return {
    view: (pages.get(page) ?? overview)(),
    tab: pages.has(page) && page !== "tunnels" ? `#/${page}` : "#/",
  };
}

function navigate() {
  takeTokenFromAddress();
  const next = route();
  view = next.view;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === next.tab ? "page" : "false");
  }
  showFrame();
  refresh().then(showFrame);
}

function showFrame() {
  const { state, latest } = connection();
  const site = state === "locked" ? undefined : latest?.gateway.name;
  const content = state === "locked" ? locked : view.element;
  if (main.firstChild !== content) main.replaceChildren(content);
  document.title = [view.title, site, "farqp"].filter(Boolean).join(" · ");
  patch(find("#site"), site);
  patch(account, token.get() ? "Sign out" : "Sign in");
  showNotices();
}

account.onclick = async () => {
  if (token.get()) token.set(null);
  else await signIn();
  navigate();
};
addEventListener("hashchange", () => {
  navigate();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
startTheme();
navigate();
startPolling((snapshot) => view.refresh(snapshot), showFrame);
if (connection().state === "locked") signIn().then(navigate);
