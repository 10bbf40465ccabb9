// A sharding as a grid of devices over the array. A collective has two, before and after.

import { paged } from "./blocks.js";
import { faint, html } from "./dom.js";

const TILE_COLOURS = 8;
const TILES_AT_FIRST = 256;
const PICTURES_AT_FIRST = 4;
const LEAST_TILE_PIXELS = 25;

/** @param {Picture} picture */
function drawPicture({ title, caption, down, across, rows, is_partial: isPartial }) {
  const columns = rows[0].length;
  const grid = html("div", {
    class: isPartial ? "tiles partial" : "tiles",
    style: `grid-template-columns: repeat(${columns}, 1fr)`,
  });
  /** @param {Tile[]} row */
  const drawRow = (row) =>
    row.map(([devices, colour]) => html("div", { class: `tile series${colour % TILE_COLOURS}` }, devices));
  const more = paged(grid, rows, drawRow, Math.ceil(TILES_AT_FIRST / columns));
  const axes = [
    html("span"),
    faint(across && `${across} →`),
    html("span", { class: "faint down" }, down && `${down} →`),
  ];
  const array = html("div", { class: "array" }, axes, grid);
  const style = `min-width: min(100%, ${columns * LEAST_TILE_PIXELS}px)`;
  return html("figure", { style }, html("b", {}, title), array, more, html("figcaption", {}, caption));
}

/** @param {Picture[]} pictures */
export function drawShardings(pictures) {
  const list = html("div", { class: "shardings" });
  return pictures.length > 0 && [list, paged(list, pictures, drawPicture, PICTURES_AT_FIRST)];
}
