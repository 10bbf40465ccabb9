// Draws what Python has worded: phrases, facts, tables and cards. Every long list has a way to all of its items.

import { append, button, html } from "./dom.js";
import { grouped } from "./units.js";

const FACT_PAGE = 12;

/** @type {(app: App, words: Words) => Child} */
export const drawWords = (app, words) => {
  if (typeof words === "string") return words;
  if (typeof words === "number") return drawWords(app, { text: `%${app.listing.data.name[words]}`, at: words });
  if (Array.isArray(words)) return words.map((each) => drawWords(app, each));
  const place = words.at === undefined ? words.place : app.placeOf(words.at);
  const attributes = { class: words.style ?? "", ...(words.title && { title: words.title }) };
  return place ? html("a", { ...attributes, ...app.link(place) }, words.text) : html("span", attributes, words.text);
};

/**
 * Puts the first items into `list`, and gives the buttons that add the others.
 * @type {<T>(list: Element, items: T[], draw: (item: T, index: number) => Child, page: number) => HTMLElement}
 */
export const paged = (list, items, draw, page) => {
  const buttons = html("div", { class: "more" });
  let shown = 0;
  /** @param {number} count */
  const extend = (count) => {
    const end = Math.min(shown + count, items.length);
    for (; shown < end; shown++) append(list, draw(items[shown], shown));
    const rest = items.length - shown;
    const next = Math.max(shown, 100);
    buttons.replaceChildren();
    append(buttons, [
      rest > next && button(`Next ${grouped(next)}`, () => extend(next)),
      rest > 0 && button(`All ${grouped(items.length)}`, () => extend(rest)),
    ]);
  };
  extend(page);
  return buttons;
};

/**
 * A title that begins with ">" is that of a column of figures.
 * @type {<T>(app: App, titles: string[], items: T[], cells: (item: T) => Words[], page: number) => HTMLElement}
 */
export const drawTable = (app, titles, items, cells, page) => {
  /** @type {(tag: string, contents: Words[]) => HTMLElement} */
  const row = (tag, contents) => {
    const drawn = contents.map((words, column) =>
      html(tag, titles[column].startsWith(">") ? { class: "figure" } : {}, drawWords(app, words)),
    );
    return html("tr", {}, drawn);
  };
  const plainTitles = titles.map((title) => title.replace(/^>/, ""));
  const body = html("tbody");
  const more = paged(body, items, (item) => row("td", cells(item)), page);
  return html("div", { class: "table" }, html("table", {}, html("thead", {}, row("th", plainTitles)), body), more);
};

/** @type {(app: App, facts: Fact[]) => Child} */
export const drawFacts = (app, facts) => {
  const rows = facts
    .filter(([, lines]) => lines.length)
    .map(([title, lines]) => {
      const list = html("div");
      const more = paged(list, lines, (line) => html("div", {}, drawWords(app, line)), FACT_PAGE);
      return html("tr", {}, html("th", {}, title), html("td", {}, list, more));
    });
  return rows.length > 0 && html("table", { class: "facts" }, rows);
};

/** @type {(app: App, blocks: Block[]) => Child} */
export const drawBlocks = (app, blocks) =>
  blocks.map((block) => {
    if (block.kind === "table") return drawTable(app, block.titles, block.rows, (row) => row, block.page);
    if (block.kind === "cards") {
      const list = html("div");
      /** @param {Card} card */
      const draw = (card) => html("div", { class: "card" }, drawWords(app, card.words), drawFacts(app, card.facts));
      return [list, paged(list, block.cards, draw, block.page)];
    }
    return html(block.kind === "heading" ? "h2" : "p", { class: block.kind }, drawWords(app, block.words));
  });

/** @type {(title: Child, legend: Legend) => HTMLElement} */
export const drawLegend = (title, legend) => {
  const entries = legend.map(([style, text]) => html("span", {}, html("i", { class: style }), text));
  return html("div", { class: "legend" }, title, entries);
};

/**
 * A row of links of which one is current.
 * @type {(app: App, title: string, names: string[], current: string, change: (name: string) => Partial<State>) => Child}
 */
export const drawChoice = (app, title, names, current, change) => {
  const links = names.map((name) =>
    html("a", { "aria-current": name === current, ...app.link(change(name), "step") }, name),
  );
  return html("span", { class: "choice" }, html("span", { class: "faint" }, title), links);
};
