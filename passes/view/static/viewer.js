// The viewer as a whole: it turns the state in the address into what is on the screen, and nothing else does.

import { addressOf, readAddress, writeAddress } from "./address.js";
import { byId } from "./dom.js";
import { listingOf } from "./listing.js";
import { stepIn } from "./memory.js";
import { unpacked } from "./packed.js";
import { search } from "./search.js";
import { drawStrip } from "./stages.js";
import { Panels, TABS, tabOf } from "./tabs.js";
import { TextPane } from "./text.js";
import { follow } from "./trail.js";
import { counted, grouped } from "./units.js";

/** @implements {App} */
export class Viewer {
  state = readAddress();
  stage = 0;
  // These four are set before any part that reads them is drawn.
  listing = /** @type {App["listing"]} */ ({});
  overview = /** @type {Overview} */ ({});
  costs = /** @type {Costs} */ ({});
  findings = /** @type {Findings} */ ({});
  /** @type {number | undefined} */
  selected = undefined;
  /** @type {import("./search.js").Matches & {query?: string, listing?: App["listing"]}} */
  matches = { lines: [], noun: "line", marked: "" };
  /** Settles when the screen shows the state. */
  rendered = Promise.resolve();
  renders = 0;

  /** @param {Content} content */
  constructor(content) {
    this.content = content;
    this.text = new TextPane(this);
    this.panels = new Panels();
    addEventListener("popstate", () => this.show(readAddress()));
    // An address that names only an instruction is a link to it.
    if (this.state.at && !this.state.stage && !this.state.tab) this.state.tab = "Instruction";
    this.go({ stage: this.state.stage || String(content.first) }, "step");
  }

  /** @type {App["go"]} */
  go = (change, how) => {
    const state = { ...this.state, ...change };
    writeAddress(state, how === "step" || addressOf(state) === addressOf(this.state));
    this.show(state);
  };

  /** @type {App["link"]} */
  link = (change, how) => {
    /** @param {Element} element */
    const refresh = (element) => element.setAttribute("href", addressOf({ ...this.state, ...this.resolved(change) }));
    return {
      href: "#",
      // A link outlives the state in which it was drawn, so its address is made when it is about to be used.
      onpointerenter: (/** @type {Event} */ event) => refresh(/** @type {Element} */ (event.currentTarget)),
      onfocus: (/** @type {Event} */ event) => refresh(/** @type {Element} */ (event.currentTarget)),
      onclick: (/** @type {MouseEvent} */ event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        document.querySelector("dialog[open]")?.closest("dialog")?.close();
        this.go(this.resolved(change), how);
      },
    };
  };

  /**
   * The overview has no text, so a link from there to a place in the text leads to the Instruction tab.
   * @param {Partial<State>} change
   */
  resolved(change) {
    const leaves = (change.at || change.line) && tabOf(this.state) === TABS[0];
    return leaves ? { tab: "Instruction", ...change } : change;
  }

  /** @type {App["placeOf"]} */
  placeOf = (id, via) => {
    const { listing } = this;
    // Without a word on it, the selection stays inside as many of the opened calls as still lead to it.
    const around = via ?? listing.callsOf(this.state.via);
    const depth = around.findLastIndex((caller) => listing.calls(caller, id)) + 1;
    return { at: listing.pathOf(id), via: listing.chainOf(around.slice(0, depth)), of: "", line: "" };
  };

  /** @param {State} state */
  show(state) {
    this.state = state;
    const number = ++this.renders;
    const isCurrent = () => number === this.renders;
    document.body.setAttribute("aria-busy", "true");
    this.rendered = this.render(isCurrent).finally(() => isCurrent() && document.body.removeAttribute("aria-busy"));
  }

  /** @param {() => boolean} isCurrent False once a later state has overtaken this one. */
  async render(isCurrent) {
    const { content, state } = this;
    const isKnown = /^\d+$/.test(state.stage) && Number(state.stage) < content.stages.length;
    this.stage = isKnown ? Number(state.stage) : content.first;
    const stage = content.stages[this.stage];
    this.showSettings();
    drawStrip(this);
    document.body.classList.toggle("unreadable", stage.module === null);
    if (stage.module === null) {
      byId("notice").textContent = `This stage cannot be read.\n${stage.error}`;
      byId("summary").textContent = "";
      return;
    }
    const parts = content.modules[stage.module];
    const [data, overview, costs, findings] = await Promise.all([
      unpacked(parts.listing),
      unpacked(parts.overview),
      unpacked(parts.costs),
      unpacked(parts.findings),
    ]);
    const listing = listingOf(data);
    const { id, problem } = await this.selection(listing);
    if (!isCurrent()) return;
    Object.assign(this, { listing, overview, costs, findings, selected: id });
    if (state.of && id !== undefined) {
      this.state = { ...state, at: listing.pathOf(id), of: "" };
      writeAddress(this.state, true);
    }
    byId("notice").textContent = problem ?? (isKnown || !state.stage ? "" : `There is no stage ${state.stage}.`);
    byId("summary").textContent = costs.summary;
    this.showMatches();
    if (tabOf(state) !== TABS[0]) this.text.show(this.matches.marked);
    await this.panels.show(this, parts, isCurrent);
  }

  /**
   * The instruction that the state selects in this stage, or else why there is none.
   * @param {App["listing"]} listing
   * @returns {Promise<{id?: number, problem?: string}>}
   */
  async selection(listing) {
    const { content, state, stage } = this;
    if (!state.at && state.line) return { id: listing.onLine.get(Number(state.line) - 1) };
    if (!state.at) return { id: (await this.atStepOfMemory()) ?? listing.root };
    const name = `%${state.at.split("/").at(-1)}`;
    const start = state.of ? Number(state.of) : stage;
    const parts = content.modules[content.stages[start]?.module ?? -1];
    const id = parts && listingOf(await unpacked(parts.listing)).find(state.at);
    if (id === undefined) return { problem: `There is no instruction ${state.at} in this stage.` };
    const last = (await follow(content, { stage: start, id }, stage)).at(-1);
    if (start === stage) return { id };
    if (content.stages[start].group !== content.stages[stage].group || !last) {
      return { problem: `${name} is in another module.` };
    }
    if (last.id !== undefined) return { id: last.id };
    return { problem: `${name} is not in this stage. ${content.stages[last.stage].label}: ${last.event}.` };
  }

  /** Until the reader selects an instruction, the text beside the chart of memory follows its cursor. */
  async atStepOfMemory() {
    const parts = this.content.modules[this.content.stages[this.stage].module ?? -1];
    const chart = tabOf(this.state).name === "Memory" ? (await unpacked(parts.memory)).chart : null;
    const shown = chart?.steps[stepIn(chart, this.state)];
    return typeof shown === "number" ? shown : undefined;
  }

  showSettings() {
    const { theme, split, find, wrap, metadata } = this.state;
    const { style } = document.documentElement;
    style.colorScheme = theme === "light" || theme === "dark" ? theme : "";
    style.setProperty("--split", `${Math.min(Math.max(Number(split) || 53, 15), 85)}%`);
    const box = /** @type {HTMLInputElement} */ (byId("search"));
    if (box.value !== find) box.value = find;
    byId("wrap").setAttribute("aria-pressed", String(!!wrap));
    byId("metadata").setAttribute("aria-pressed", String(!!metadata));
  }

  get selectedLine() {
    return this.selected === undefined ? Number(this.state.line) - 1 : this.listing.data.line[this.selected];
  }

  showMatches() {
    const { listing, state } = this;
    if (this.matches.query !== state.find || this.matches.listing !== listing) {
      this.matches = { ...search(listing, state.find), query: state.find, listing };
    }
    const { lines, noun } = this.matches;
    const position = lines.indexOf(this.selectedLine) + 1;
    const which = position ? `${grouped(position)} of ` : "";
    byId("matches").textContent = state.find && which + counted(lines.length, noun);
  }
}
