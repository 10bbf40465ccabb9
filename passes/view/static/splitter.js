// The bar between the text and the tab, which can be dragged.

import { byId } from "./dom.js";

/** @param {App} app */
export function listenToSplitter(app) {
  const bar = byId("splitter");
  bar.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    bar.setPointerCapture(event.pointerId);
  });
  bar.addEventListener("pointermove", (event) => {
    const split = String(Math.round((100 * event.clientX) / innerWidth));
    if (bar.hasPointerCapture(event.pointerId) && split !== app.state.split) app.go({ split }, "step");
  });
}
