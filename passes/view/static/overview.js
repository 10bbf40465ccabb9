// The Overview tab: the model as a treemap, what the chosen box holds, the top findings and the loops.

import { drawBlocks, drawChoice, drawLegend, drawTable } from "./blocks.js";
import { faint, fill, html } from "./dom.js";
import { valueIn } from "./packed.js";
import { drawTimeline } from "./timeline.js";
import { childrenOf, drawTreemap } from "./treemap.js";

const ROWS_AT_FIRST = 8;

/** @type {(app: App) => Overview["groupings"][number] | undefined} */
const groupingOf = ({ overview, state }) =>
  overview.groupings.find((each) => each.name === state.group) ?? overview.groupings[0];

/** @type {(boxes: Box[], trail: number[]) => string} */
const addressOfBox = (boxes, trail) =>
  trail
    .slice(1)
    .map((number) => boxes[number].name.replaceAll("%", "%25").replaceAll("/", "%2F"))
    .join("/");

/**
 * The boxes from the whole down to one.
 * @type {(boxes: Box[], number: number) => number[]}
 */
const trailTo = (boxes, number) => {
  const trail = [number];
  while (trail[0]) trail.unshift(boxes.findIndex((box) => box.children.includes(trail[0])));
  return trail;
};

/**
 * As far down an address as this stage has the boxes.
 * @type {(boxes: Box[], address: string) => number[]}
 */
const trailAlong = (boxes, address) => {
  const trail = [0];
  for (const name of address.split("/")) {
    const child = boxes[trail[trail.length - 1]].children.find((each) => addressOfBox(boxes, [0, each]) === name);
    if (child === undefined) break;
    trail.push(child);
  }
  return trail;
};

/**
 * A link to the box that holds an instruction, or the fusion that it is in.
 * @type {(app: App, id: number) => Phrase | null}
 */
export const placeOfBox = (app, id) => {
  const boxes = groupingOf(app)?.boxes ?? [];
  const [caller] = app.listing.callers[app.listing.data.computation[id]];
  const isFused = caller !== undefined && app.listing.property("opcode", caller) === "fusion";
  const item = app.overview.items.indexOf(isFused ? caller : id);
  const number = boxes.findIndex((box) => box.items.includes(item));
  if (number < 0) return null;
  const trail = trailTo(boxes, number);
  const labels = trail.slice(1).map((each) => boxes[each].label);
  return { text: labels.join(" › "), place: { tab: "", box: addressOfBox(boxes, trail) } };
};

/** @type {(app: App, boxes: Box[], chosen: number, measure: Measure) => Child} */
const drawInstructions = (app, boxes, chosen, { name, values, words }) => {
  const below = [chosen];
  for (const number of below) for (const child of boxes[number].children) below.push(child);
  const { wholes, parts } = app.overview;
  const all = Array.from({ length: wholes }, (_, item) => item).filter((item) => values[item] > 0);
  const listed = chosen ? below.flatMap((number) => boxes[number].items) : all;
  listed.sort((first, second) => values[second] - values[first]);
  /** @param {number} item */
  const cells = (item) => {
    const id = app.overview.items[item];
    const source = { text: parts[item - wholes] ?? app.listing.property("source", id), style: "faint below" };
    return [[id, source], app.overview.runs[item], valueIn(words, item)];
  };
  const title = chosen ? `In ${boxes[chosen].label}` : "Costliest instructions";
  const table = drawTable(app, ["instruction", ">runs", `>${name}`], listed, cells, ROWS_AT_FIRST);
  return html("section", { id: "members" }, html("h2", {}, title), table);
};

/** @type {(app: App, boxes: Box[], chosen: number, measure: number) => HTMLElement} */
const drawMap = (app, boxes, chosen, measure) => {
  const map = html("div", { id: "treemap" });
  const children = childrenOf(boxes, chosen, measure);
  /** @param {number} number */
  const link = (number) => app.link({ box: addressOfBox(boxes, trailTo(boxes, number)) });
  new ResizeObserver(() => {
    const whole = { left: 0, top: 0, width: map.clientWidth, height: map.clientHeight };
    const shown = children.length ? children : [chosen];
    if (!boxes[chosen].sizes[measure]) fill(map, html("p", {}, faint("Nothing here counts by this measure.")));
    else if (whole.width) fill(map, drawTreemap(boxes, shown, measure, whole, link));
  }).observe(map);
  return map;
};

/** @type {(app: App) => Child} */
export const drawOverview = (app) => {
  const { overview, state } = app;
  const headline = html("div", { id: "headline" }, drawBlocks(app, overview.headline));
  const findings = html("section", { id: "top-findings" }, drawBlocks(app, app.findings.top));
  const [loops, computations] = [drawBlocks(app, overview.loops), drawBlocks(app, overview.computations)];
  const grouping = groupingOf(app);
  if (!grouping) return [html("div", { class: "map" }, headline, findings), html("aside", {}, loops, computations)];
  const { boxes } = grouping;
  const measures = overview.measures.map((each) => each.name);
  const measure = Math.max(measures.indexOf(state.size), 0);
  const trail = trailAlong(boxes, state.box);
  const chosen = trail[trail.length - 1];
  const crumbs = trail.map((number, depth) => [
    depth > 0 && " › ",
    html("a", app.link({ box: addressOfBox(boxes, trail.slice(0, depth + 1)) }), boxes[number].label),
  ]);
  const groups = overview.groupings.map((each) => each.name);
  const controls = [
    html("span", { id: "crumbs" }, crumbs, " ", faint(boxes[chosen].words[measure])),
    drawChoice(app, "Group by", groups, grouping.name, (group) => ({ group, box: "" })),
    drawChoice(app, "Size by", measures, measures[measure], (size) => ({ size })),
  ];
  const members = drawInstructions(app, boxes, chosen, overview.measures[measure]);
  const map = [
    headline,
    html("div", { class: "controls" }, controls),
    drawMap(app, boxes, chosen, measure),
    drawLegend(faint(overview.measures[measure].title), overview.legend),
    overview.timeline && drawTimeline(app, overview.timeline),
  ];
  const side = chosen ? [members, findings, loops, computations] : [findings, loops, members, computations];
  return [html("div", { class: "map" }, map), html("aside", {}, side)];
};
