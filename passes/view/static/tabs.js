// The tabs. Each has a panel of its own, which is drawn again only when the state that it depends on changes.

import { drawBlocks } from "./blocks.js";
import { drawDetails } from "./details.js";
import { drawDiff } from "./diff.js";
import { byId, faint, fill, html } from "./dom.js";
import { drawMemory } from "./memory.js";
import { drawOverview } from "./overview.js";
import { unpacked } from "./packed.js";
import { grouped } from "./units.js";

/**
 * With a change of its `subject` a tab scrolls back to its top, and with one of its `settings` it stays.
 * @typedef {object} Tab
 * @property {string} name
 * @property {(app: App) => unknown[]} subject
 * @property {(keyof State)[]} settings
 * @property {(app: App, parts: Parts) => Child | Promise<Child>} draw
 */

/** @type {Tab[]} */
export const TABS = [
  { name: "Overview", subject: (app) => [app.stage], settings: ["group", "size", "box"], draw: drawOverview },
  {
    name: "Instruction",
    subject: (app) => [app.stage, app.selected, app.state.line],
    settings: ["radius", "group"],
    draw: drawDetails,
  },
  {
    name: "Memory",
    subject: (app) => [app.stage],
    settings: ["step", "stack"],
    draw: async (app, parts) => drawMemory(app, await unpacked(parts.memory)),
  },
  { name: "Costs", subject: (app) => [app.stage], settings: [], draw: (app) => drawBlocks(app, app.costs.blocks) },
  { name: "Diff", subject: ({ state, stage }) => [state.pair || stage], settings: [], draw: drawDiff },
  {
    name: "Findings",
    subject: (app) => [app.stage],
    settings: [],
    draw: (app) => drawBlocks(app, app.findings.blocks),
  },
];

/** @param {State} state */
export const tabOf = (state) => TABS.find((tab) => tab.name === state.tab) ?? TABS[0];

/** @param {Tab} tab */
export const placeOfTab = (tab) => ({ tab: tab === TABS[0] ? "" : tab.name });

export class Panels {
  panels = new Map(TABS.map((tab) => [tab, html("div", { class: "panel", role: "tabpanel", "data-tab": tab.name })]));
  /** @type {Map<Tab, {subject: string, settings: string}>} */
  drawn = new Map();

  constructor() {
    byId("side").append(...this.panels.values());
  }

  /** @type {(app: App, parts: Parts, isCurrent: () => boolean) => Promise<void>} */
  show = async (app, parts, isCurrent) => {
    const tab = tabOf(app.state);
    const panel = /** @type {HTMLElement} */ (this.panels.get(tab));
    const subject = tab.subject(app).join();
    const settings = tab.settings.map((key) => app.state[key]).join();
    const earlier = this.drawn.get(tab);
    if (earlier?.subject !== subject || earlier.settings !== settings) {
      const content = await tab.draw(app, parts);
      if (!isCurrent()) return;
      const scrolled = earlier?.subject === subject ? panel.scrollTop : 0;
      fill(panel, content);
      panel.scrollTop = scrolled;
      this.drawn.set(tab, { subject, settings });
    }
    for (const each of this.panels.values()) each.classList.toggle("current", each === panel);
    document.body.classList.toggle("overview", tab === TABS[0]);
    const links = TABS.map((each, key) => {
      const count = each.name === "Findings" && app.findings.count > 0 && faint(` ${grouped(app.findings.count)}`);
      const attributes = { role: "tab", "aria-selected": each === tab, title: `Key ${key}` };
      return html("a", { ...attributes, ...app.link(placeOfTab(each)) }, each.name, count);
    });
    fill(byId("tabs"), links);
  };
}
