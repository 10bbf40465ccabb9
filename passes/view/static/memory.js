// The Memory tab: stacked areas over the schedule, and what is held at the chosen step.

import { drawBlocks, drawChoice, drawTable, drawWords } from "./blocks.js";
import { html, svg } from "./dom.js";
import { grouped, inBytes } from "./units.js";

const CHART = { width: 560, height: 190, left: 62, right: 12, top: 8, bottom: 34 };
const STEP_TICKS = 4;

/** @type {(area: {group: number | null}, position: number) => string} */
const seriesOf = (area, position) => (area.group === null ? "others" : `series${position}`);

/** @type {(app: App, chart: MemoryChart, stack: MemoryChart["stacks"][number], step: number) => SVGElement} */
const drawChart = (app, { steps, drawn, ticks }, { areas, groups }, step) => {
  const [width, height] = [CHART.width - CHART.left - CHART.right, CHART.height - CHART.top - CHART.bottom];
  const highest = ticks[ticks.length - 1][0];
  /** @param {number} at */
  const x = (at) => (CHART.left + (width * at) / steps.length).toFixed(1);
  /** @param {number} bytes */
  const y = (bytes) => (CHART.top + height * (1 - bytes / highest)).toFixed(1);
  const tops = drawn.map(() => 0);
  // Each area reaches down to the axis, and the lower ones are drawn over it.
  const paths = areas.map((area, position) => {
    const outline = area.bytes.map((bytes, column) => {
      tops[column] += bytes;
      return `V${y(tops[column])}H${x(drawn[column + 1] ?? steps.length)}`;
    });
    const name = svg("title", {}, area.group === null ? "others" : groups[area.group]);
    return svg("path", { class: seriesOf(area, position), d: `M${x(0)},${y(0)}${outline.join("")}V${y(0)}Z` }, name);
  });
  const levels = ticks.map(([bytes, label]) => [
    svg("line", { class: "grid", x1: x(0), x2: x(steps.length), y1: y(bytes), y2: y(bytes) }),
    svg("text", { x: CHART.left - 5, y: y(bytes), dy: 4, "text-anchor": "end" }, label),
  ]);
  const marked = Array.from({ length: STEP_TICKS }, (_, tick) => Math.floor((tick * steps.length) / STEP_TICKS));
  const marks = [...new Set(marked)].map((at) => svg("text", { x: x(at), y: y(0), dy: 14 }, grouped(at)));
  const title = svg(
    "text",
    { x: x(steps.length / 2), y: y(0), dy: 29, "text-anchor": "middle" },
    "step of the schedule",
  );
  const cursor = svg("line", { class: "cursor", x1: x(step + 0.5), x2: x(step + 0.5), y1: y(highest), y2: y(0) });
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    const frame = picture.getBoundingClientRect();
    const part = (((event.clientX - frame.left) * CHART.width) / frame.width - CHART.left) / width;
    app.go({ step: String(Math.min(Math.max(Math.floor(part * steps.length), 0), steps.length - 1)) }, "step");
  };
  const attributes = { id: "memory", viewBox: `0 0 ${CHART.width} ${CHART.height}`, onclick };
  const picture = svg("svg", attributes, levels, paths.reverse(), marks, title, cursor);
  return picture;
};

/** @type {(app: App, stack: MemoryChart["stacks"][number], number: number, live: Holding[]) => HTMLElement} */
const drawTotals = (app, { name, groups, areas }, number, live) => {
  const totals = groups.map((_, group) => ({ group, bytes: 0, buffers: 0 }));
  for (const [, , adds, memberships] of live) {
    totals[memberships[number]].bytes += adds;
    totals[memberships[number]].buffers += adds ? 1 : 0;
  }
  /** @param {number} group */
  const areaOf = (group) => areas.findIndex((area) => area.group === group);
  const shown = totals.filter((total) => total.bytes || areaOf(total.group) >= 0).sort((a, b) => b.bytes - a.bytes);
  /** @param {(typeof totals)[number]} total */
  const cells = ({ group, bytes, buffers }) => {
    const swatch = { text: "", style: `swatch ${areaOf(group) < 0 ? "others" : `series${areaOf(group)}`}` };
    return [[swatch, groups[group]], inBytes(bytes), grouped(buffers)];
  };
  return html("div", { id: "totals" }, drawTable(app, [name, ">size", ">buffers"], shown, cells, 10));
};

/** @type {(chart: MemoryChart, state: State) => number} */
export const stepIn = ({ steps, peak }, { step }) =>
  /^\d+$/.test(step) ? Math.min(Number(step), steps.length - 1) : peak;

/** @type {(app: App, memory: Memory) => Child} */
export const drawMemory = (app, { blocks, chart }) => {
  if (!chart) return drawBlocks(app, blocks);
  const { state } = app;
  const last = chart.steps.length - 1;
  const step = stepIn(chart, state);
  const names = chart.stacks.map((each) => each.name);
  const number = Math.max(names.indexOf(state.stack), 0);
  const live = chart.holdings.filter(([first, end]) => first <= step && step <= end);
  /** @type {(text: string, to: number) => HTMLElement} */
  const move = (text, to) => html("a", app.link({ step: String(Math.min(Math.max(to, 0), last)) }, "step"), text);
  const moves = [move("‹ earlier", step - 1), move("the peak", chart.peak), move("later ›", step + 1)];
  const choice = drawChoice(app, "Stack by", names, names[number], (stack) => ({ stack }));
  const moment = `${inBytes(chart.held[step])} at step ${grouped(step)}, `;
  return [
    drawBlocks(app, blocks),
    html("div", { class: "controls" }, choice, moves),
    drawChart(app, chart, chart.stacks[number], step),
    html("h2", { id: "live" }, moment, drawWords(app, chart.steps[step])),
    drawTotals(app, chart.stacks[number], number, live),
    html("h2", {}, "Buffers"),
    drawTable(app, ["holds", "shape", "kind", ">size"], live, (holding) => holding[4], 20),
  ];
};
