// One measured step, with a lane for each stream of work.

import { drawLegend } from "./blocks.js";
import { html, percent } from "./dom.js";

/** @type {(app: App, timeline: Timeline) => Child} */
export const drawTimeline = (app, { title, legend, ticks, lanes }) => {
  const rows = lanes.map(({ name, spans }) => {
    const drawn = spans.map(([start, length, id, style, words]) => {
      const place = `left: ${percent(start)}; width: ${percent(length)}`;
      const link = id === null ? {} : app.link(app.placeOf(id));
      return html("a", { class: style, style: place, title: words, tabindex: -1, ...link });
    });
    return [html("span", { class: "faint", title: name }, name), html("div", { class: "lane" }, drawn)];
  });
  const marks = ticks.map(([position, label]) => html("span", { style: `left: ${percent(position)}` }, label));
  const axis = [html("span"), html("div", { class: "ticks faint" }, marks)];
  return [drawLegend(html("b", {}, title), legend), html("div", { id: "timeline" }, rows, axis)];
};
