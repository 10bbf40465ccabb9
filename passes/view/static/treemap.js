// Boxes with areas in proportion to their sizes, in strips that keep them near to squares.

import { html } from "./dom.js";

/** @typedef {{left: number, top: number, width: number, height: number}} Rectangle */

const TITLE_HEIGHT = 19;
const PADDING = 3;
// In pixels. A smaller box does not show its children, whose names could not be read.
const LEAST_NESTING = { outer: { width: 130, height: 70 }, inner: { width: 230, height: 150 } };
const LEAST_WIDTH = { label: 44, figure: 60, figures: 112 };
const LEAST_SIDE = 2;

/**
 * A rectangle for each size. The sizes fall, and none is 0.
 * @type {(sizes: number[], whole: Rectangle) => Rectangle[]}
 */
const tiled = (sizes, whole) => {
  const scale = (whole.width * whole.height) / sizes.reduce((sum, size) => sum + size, 0);
  const areas = sizes.map((size) => size * scale);
  const rectangles = [];
  let { left, top, width, height } = whole;
  for (let first = 0; first < areas.length; ) {
    const side = Math.min(width, height);
    /** @type {(sum: number, last: number) => number} */
    const worstRatio = (sum, last) =>
      Math.max((areas[first] * side ** 2) / sum ** 2, sum ** 2 / side ** 2 / areas[last]);
    let [sum, end] = [areas[first], first + 1];
    while (end < areas.length && worstRatio(sum + areas[end], end) <= worstRatio(sum, end - 1)) sum += areas[end++];
    const [thickness, isUpright] = [sum / side, width >= height];
    for (let along = 0; first < end; along += areas[first++] / thickness) {
      const length = areas[first] / thickness;
      if (isUpright) rectangles.push({ left, top: top + along, width: thickness, height: length });
      else rectangles.push({ left: left + along, top, width: length, height: thickness });
    }
    if (isUpright) [left, width] = [left + thickness, width - thickness];
    else [top, height] = [top + thickness, height - thickness];
  }
  return rectangles;
};

/**
 * The children of a box that have a size, the largest first.
 * @type {(boxes: Box[], number: number, measure: number) => number[]}
 */
export const childrenOf = (boxes, number, measure) =>
  boxes[number].children
    .filter((child) => boxes[child].sizes[measure] > 0)
    .sort((first, second) => boxes[second].sizes[measure] - boxes[first].sizes[measure]);

/**
 * As much of a name and its figures as fits. A source line that is too long loses its start, and keeps its number.
 * @type {(label: string, figures: string, width: number, height: number) => Child}
 */
const drawLabel = (label, figures, width, height) => {
  if (width < LEAST_WIDTH.label || height < TITLE_HEIGHT) return null;
  const lines = width < LEAST_WIDTH.figure ? [] : width < LEAST_WIDTH.figures ? figures.split(", ") : [figures];
  const fitting = lines.slice(0, Math.floor(height / TITLE_HEIGHT) - 1).map((line) => html("span", {}, line));
  return [html("b", { class: /:\d+$/.test(label) ? "source" : "" }, html("bdi", {}, label)), " ", fitting];
};

/**
 * The boxes are flat siblings, inner ones later, since links cannot nest.
 * @type {(boxes: Box[], shown: number[], measure: number, whole: Rectangle, link: (box: number) => Attributes) => Child}
 */
export const drawTreemap = (boxes, shown, measure, whole, link) => {
  /** @type {(numbers: number[], within: Rectangle, depth: number) => Child} */
  const draw = (numbers, within, depth) => {
    const sizes = numbers.map((number) => boxes[number].sizes[measure]);
    return tiled(sizes, within).map(({ left, top, width, height }, position) => {
      if (!(width >= LEAST_SIDE && height >= LEAST_SIDE)) return null;
      const number = numbers[position];
      const { label, words, style } = boxes[number];
      const least = depth ? LEAST_NESTING.inner : LEAST_NESTING.outer;
      const hasRoom = width >= least.width && height >= least.height;
      const children = hasRoom ? childrenOf(boxes, number, measure) : [];
      const attributes = {
        class: `box ${children.length ? "parent" : style}`,
        style: `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`,
        title: `${label}: ${words[measure]}`,
      };
      const inside = {
        left: left + PADDING,
        top: top + TITLE_HEIGHT,
        width: width - 2 * PADDING,
        height: height - TITLE_HEIGHT - PADDING,
      };
      const text = drawLabel(label, words[measure], width, children.length ? Infinity : height);
      return [html("a", { ...attributes, ...link(number) }, text), draw(children, inside, depth + 1)];
    });
  };
  return draw(shown, whole, 0);
};
