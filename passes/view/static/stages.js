// The strip of a module's stages, and the list of all modules and stages.

import { byId, classes, faint, fill, html, percent } from "./dom.js";
import { placeOfStage } from "./trail.js";

/** @param {App} app */
const siblingsOf = ({ content: { stages }, stage }) =>
  stages.flatMap((each, number) => (each.group === stages[stage].group ? number : []));

/** @param {Stage} stage */
const styleOf = (stage) => classes({ changed: stage.changed > 0, unreadable: stage.error !== null });

/** @param {App} app */
export function drawStrip(app) {
  const { stages } = app.content;
  const current = stages[app.stage];
  const siblings = siblingsOf(app);
  byId("stage").textContent = current.group;
  byId("stage").toggleAttribute("disabled", stages.length === 1);
  byId("strip").hidden = siblings.length === 1;
  const ticks = siblings.map((number) => {
    const { label, change, changed } = stages[number];
    const attributes = { class: styleOf(stages[number]), title: `${label}: ${change}`, tabindex: -1 };
    const bar = html("i", { style: `height: max(3px, ${percent(changed && 0.3 + 0.7 * Math.sqrt(changed))})` });
    return html(
      "a",
      { ...attributes, "aria-current": number === app.stage, ...app.link(placeOfStage(app, number)) },
      bar,
    );
  });
  const place = `${siblings.indexOf(app.stage) + 1} of ${siblings.length}`;
  const words = [html("b", {}, current.label), " ", faint(`${place} · ${current.change}`)];
  fill(byId("strip"), [html("div", { id: "ticks" }, ticks), html("span", { id: "pass" }, words)]);
}

/**
 * Goes to the next or the previous stage of the module that `accepts` takes.
 * @type {(app: App, direction: number, accepts?: (stage: Stage) => boolean) => void}
 */
export const stepStage = (app, direction, accepts = () => true) => {
  const { stages } = app.content;
  const ahead = siblingsOf(app).filter((number) => (number - app.stage) * direction > 0 && accepts(stages[number]));
  const next = ahead.at(direction > 0 ? 0 : -1);
  if (next !== undefined) app.go(placeOfStage(app, next), "step");
};

/** @param {App} app */
export function showPicker(app) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("picker"));
  const rows = app.content.stages.map((stage, number, stages) => {
    const attributes = {
      title: stage.name,
      "aria-current": number === app.stage,
      ...app.link(placeOfStage(app, number)),
    };
    const cells = [html("a", attributes, stage.label), faint(stage.pipeline), stage.change];
    const isFirst = stage.group !== stages[number - 1]?.group;
    const drawn = cells.map((cell) => html("td", {}, cell));
    return [
      isFirst && html("tr", {}, html("th", { colspan: cells.length }, html("h2", {}, stage.group))),
      html("tr", { class: styleOf(stage) || "unchanged" }, drawn),
    ];
  });
  fill(dialog, html("table", {}, rows));
  dialog.showModal();
  /** @type {HTMLElement | null} */ (dialog.querySelector("[aria-current=true]"))?.focus();
}
