// What concerns every page: the connection, and a gateway that is stopping or on probation.

import { explain } from "./api.js";
import { find, h, patch } from "./dom.js";
import { capital, duration } from "./format.js";
import { badge } from "./parts.js";
import { connection, refresh } from "./poll.js";
import { write } from "./sign-in.js";

/** @type {Record<import("./poll.js").Connection, import("./parts.js").Tone>} */
const TONES = { connecting: "info", live: "good", stale: "warning", disconnected: "error", locked: "info" };

const plain = h("div");
const countdown = h("p");
const refusal = h("p", { role: "alert" });
const probation = h(
  "div",
  { class: "notice warning", hidden: true },
  countdown,
  refusal,
  h(
    "div",
    { class: "actions" },
    h("button", { click: () => settle("rollback") }, "Undo now"),
    h("button", { class: "primary", click: () => settle("confirm") }, "Keep the change"),
  ),
);
find("#notices").append(plain, probation);

/** @param {"confirm" | "rollback"} how */
async function settle(how) {
  await write("POST", `config/${how}`).then(
    () => patch(refusal),
    (error) => patch(refusal, `${capital(explain(error))}.`),
  );
  await refresh();
  showNotices();
}

/**
 * @param {import("./parts.js").Tone} tone
 * @param {string} text
 */
function notice(tone, text) {
  return h("div", { class: `notice ${tone}` }, h("p", {}, text));
}

export function showNotices() {
  const { state, ageSecs, latest } = connection();
  const gateway = state === "locked" ? undefined : latest?.gateway;
  const age = latest ? ` What you see is ${duration(ageSecs)} old.` : "";
  document.body.dataset.connection = state;
  patch(find("#connection"), badge(TONES[state], capital(state)));
  patch(
    plain,
    state === "disconnected" &&
      notice("error", `The gateway can't be reached, and this page keeps trying.${age}`),
    state === "stale" && notice("warning", `The gateway is slow to report.${age}`),
    state === "live" && gateway?.draining &&
      notice("warning", "The gateway is draining for a restart, so traffic is slower."),
    gateway?.restarted_after_crash_in_early &&
      notice(
        "warning",
        "The gateway last died while it could complete early, so data may have been lost. See the events.",
      ),
  );
  const secsLeft = gateway?.probation_secs_left ?? null;
  probation.hidden = secsLeft === null;
  if (secsLeft === null) patch(refusal);
  else {patch(
      countdown,
      `A change of the config is on probation. It is undone in ${duration(secsLeft)} unless you keep it.`,
    );}
}
