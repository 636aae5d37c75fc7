// Views, edits, validates and applies the config.

import { call, explain, Problem } from "../api.js";
import { h, patch } from "../dom.js";
import { counted } from "../format.js";
import { segments, sentence } from "../parts.js";
import { refresh } from "../poll.js";
import { openApi, resolve } from "../schema.js";
import { write } from "../sign-in.js";
import { objectForm } from "./config-form.js";

const PROBATION_SECS = 60;

/**
 * There is one editor, so that edits outlive a visit to another page.
 *
 * @type {Editor | undefined}
 */
let editor;

/** @returns {View} */
export function configView() {
  return editor ??= new Editor();
}

/**
 * Each value by its place, like `tunnel[0].path[1].remote`.
 *
 * @param {Json} value
 * @param {string} place
 * @returns {[string, string][]}
 */
function leaves(value, place) {
  if (value === null || typeof value !== "object") return [[place, JSON.stringify(value)]];
  if (!Array.isArray(value)) {
    return Object.entries(value).flatMap(([key, inner]) => leaves(inner, place ? `${place}.${key}` : key));
  }
  if (value.some((item) => typeof item !== "object")) return [[place, JSON.stringify(value)]];
  return value.flatMap((item, index) => leaves(item, `${place}[${index}]`));
}

/**
 * @param {JsonObject} running
 * @param {JsonObject} draft
 */
function differences(running, draft) {
  const [before, after] = [running, draft].map((config) => new Map(leaves(config, "")));
  const places = [...new Set([...before.keys(), ...after.keys()])];
  return places.map((place) => ({ place, before: before.get(place), after: after.get(place) })).filter((
    { before, after },
  ) => before !== after);
}

class Editor {
  title = "Config";
  /** @type {{ api: OpenApi, running: JsonObject, draft: JsonObject, etag: string } | null} */
  #state = null;
  #mode = "form";
  /** Whether anything was touched since the config was loaded. An empty new tunnel is no difference yet. */
  #isEdited = false;
  /** Why the JSON as typed is not the draft. */
  #syntaxError = "";
  /** The user has seen which flows the draft would end. */
  #isWarned = false;

  #form = h("form", { class: "card config", submit: (event) => event.preventDefault() });
  #changes = h("div");
  #outcome = h("div", { role: "status" });
  #probation = h("input", { type: "checkbox", role: "switch", checked: true });
  #discard = h("button", { class: "quiet", click: () => this.#forget() }, "Discard");
  #validate = h("button", { click: () => this.#submit(false) }, "Validate");
  #apply = h("button", { class: "primary", click: () => this.#submit(true) });
  #modes = segments("Editor", [["form", "Form"], ["json", "JSON"]], "form", (mode) => this.#switchTo(mode));

  element = h(
    "div",
    { class: "stack" },
    h(
      "div",
      { class: "heading" },
      h(
        "div",
        {},
        h("h1", {}, "Config"),
        h(
          "p",
          { class: "muted" },
          "Changes apply live, and are saved to the config file with its comments kept.",
        ),
      ),
      this.#modes,
    ),
    h(
      "div",
      { class: "editor" },
      this.#form,
      h(
        "aside",
        { class: "card review" },
        h("h2", {}, "Changes"),
        this.#changes,
        this.#outcome,
        h("label", { class: "switch" }, `Undo after ${PROBATION_SECS} s unless I keep it`, this.#probation),
        h("div", { class: "actions" }, this.#discard, this.#validate, this.#apply),
      ),
    ),
  );

  constructor() {
    addEventListener("beforeunload", (event) => this.#isEdited && event.preventDefault());
    this.#showChanges();
  }

  /** Follows the running config until something is edited. */
  async refresh() {
    if (this.#isEdited) return;
    const [api, response] = await Promise.all([openApi(), call("GET", "config")]);
    const [etag, running] = [response.headers.get("ETag") ?? "", await response.json()];
    if (this.#isEdited || etag === this.#state?.etag) return;
    this.#state = { api, running, draft: structuredClone(running), etag };
    this.#showForm();
    this.#showChanges();
  }

  #forget() {
    [this.#state, this.#isEdited, this.#isWarned, this.#syntaxError] = [null, false, false, ""];
    patch(this.#outcome);
    return refresh();
  }

  /** @param {string} mode */
  #switchTo(mode) {
    if (this.#syntaxError) {
      // The form can't show what was typed, and nothing typed may be lost.
      this.#modes.querySelectorAll("input")[1].checked = true;
      return this.#tell("error", sentence("mend the JSON or discard it first"));
    }
    this.#mode = mode;
    this.#showForm();
  }

  #changed() {
    [this.#isEdited, this.#isWarned] = [true, false];
    patch(this.#outcome);
    this.#clearBlame();
    this.#showChanges();
  }

  #showForm() {
    const state = this.#state;
    if (!state) return;
    if (this.#mode === "json") {
      const text = h(
        "textarea",
        { "aria-label": "The config as JSON", spellcheck: "false" },
        JSON.stringify(state.draft, null, 2),
      );
      text.oninput = () => this.#takeJson(text.value);
      return this.#form.replaceChildren(text);
    }
    const reshaped = (/** @type {string} */ place) => {
      this.#showForm();
      this.#changed();
      this.#focus(this.#control(place));
    };
    const schema = resolve(state.api, state.api.components.schemas.Config);
    this.#form.replaceChildren(
      ...objectForm({ api: state.api, changed: () => this.#changed(), reshaped }, schema, state.draft, ""),
    );
  }

  /** @param {string} text */
  #takeJson(text) {
    try {
      const draft = JSON.parse(text);
      if (draft?.constructor !== Object) throw new SyntaxError("the config must be an object");
      if (this.#state) this.#state.draft = draft;
      this.#syntaxError = "";
    } catch (error) {
      this.#syntaxError = String(error);
    }
    this.#changed();
  }

  #showChanges() {
    const changes = this.#state ? differences(this.#state.running, this.#state.draft) : [];
    const lines = changes.map(({ place, before, after }) =>
      h("li", {}, h("code", {}, place), before && h("del", {}, before), after && h("ins", {}, after))
    );
    patch(
      this.#changes,
      this.#syntaxError
        ? h("p", { class: "refusal" }, this.#syntaxError)
        : lines.length > 0
        ? h("ul", { class: "changes" }, lines)
        : h("p", { class: "muted" }, "None. This is the running config."),
    );
    this.#discard.disabled = !this.#isEdited;
    this.#validate.disabled = this.#apply.disabled = !this.#isEdited || this.#syntaxError !== "";
    patch(this.#apply, this.#isWarned ? "Apply anyway" : "Apply");
  }

  /**
   * A change that would end flows is only applied at the second asking.
   *
   * @param {boolean} shouldApply
   */
  async #submit(shouldApply) {
    if (!this.#state) return;
    const change = { body: this.#state.draft, etag: this.#state.etag };
    this.#clearBlame();
    try {
      /** @type {ChangeReport} */
      const { disturbances } = await (await write("PUT", "config", { ...change, query: { dry_run: true } }))
        .json();
      const ended = disturbances.filter(({ flow_count }) => flow_count > 0);
      if (ended.length > 0 && !(shouldApply && this.#isWarned)) {
        this.#isWarned = true;
        this.#showChanges();
        const lines = ended.map(({ tunnel, reason, flow_count }) =>
          `it would end ${counted(flow_count, "flow")} of tunnel ${tunnel}: ${reason}`
        );
        return this.#tell("warning", sentence(`valid, but ${lines.join("; ")}`));
      }
      if (!shouldApply) return this.#tell("good", sentence("valid, and it would end no running flow"));
      const confirm_within_secs = this.#probation.checked ? PROBATION_SECS : undefined;
      /** @type {ChangeReport} */
      const { applied } = await (await write("PUT", "config", { ...change, query: { confirm_within_secs } }))
        .json();
      await this.#forget();
      this.#tell(
        "good",
        sentence(!applied ? "nothing differed" : confirm_within_secs ? "applied" : "applied and saved"),
      );
    } catch (error) {
      this.#refuse(error);
    }
  }

  /** @param {unknown} error */
  #refuse(error) {
    if (error instanceof Problem && error.status === 412) {
      return this.#tell(
        "error",
        sentence(
          "the config was changed elsewhere since you began. Note your changes, discard them, and make them again",
        ),
      );
    }
    const place = error instanceof Problem ? error.field : undefined;
    this.#tell(
      "error",
      place ? [h("code", {}, place), " ", ...sentence(explain(error))] : sentence(explain(error)),
    );
    // An item of a list of values has no control of its own.
    const control = place && (this.#control(place) ?? this.#control(place.replace(/\[\d+\]$/, "")));
    if (!control) return;
    control.setAttribute("aria-invalid", "true");
    control.after(h("small", { class: "refusal" }, sentence(explain(error))));
    this.#focus(control);
  }

  #clearBlame() {
    this.#form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    this.#form.querySelector(".refusal")?.remove();
  }

  /** @param {string} place */
  #control(place) {
    return /** @type {HTMLElement | null} */ (this.#form.elements.namedItem(place));
  }

  /** @param {HTMLElement | null} control */
  #focus(control) {
    control?.closest("details")?.setAttribute("open", "");
    (control?.querySelector("input") ?? control)?.focus();
  }

  /**
   * @param {import("../parts.js").Tone} tone
   * @param {import("../dom.js").Child[]} message
   */
  #tell(tone, message) {
    patch(this.#outcome, h("div", { class: `notice ${tone}` }, h("p", {}, message)));
  }
}
