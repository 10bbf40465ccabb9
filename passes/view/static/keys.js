// What each key and each button of the header does.

import { byId } from "./dom.js";
import { radiusOf } from "./graph.js";
import { toggled } from "./rows.js";
import { showPicker, stepStage } from "./stages.js";
import { placeOfTab, TABS, tabOf } from "./tabs.js";

/** @typedef {import("./viewer.js").Viewer} KeyedViewer */
/** @typedef {(viewer: KeyedViewer) => void} Action */

/**
 * Goes to the instruction that `pick` finds from the selected one. The overview has no selection to move.
 * @type {(pick: (listing: App["listing"], id: number, via: number[]) => number | undefined) => Action}
 */
const moveTo = (pick) => (viewer) => {
  const { listing, selected, state } = viewer;
  if (selected === undefined || tabOf(state) === TABS[0]) return;
  const target = pick(listing, selected, listing.callsOf(state.via));
  if (target !== undefined) viewer.go(viewer.placeOf(target), "step");
};

/** @type {(listing: App["listing"], id: number, via: number[]) => number | undefined} */
const callerOf = (listing, id, via) => via.at(-1) ?? listing.callers[listing.data.computation[id]][0];

const toOperand = moveTo((listing, id, via) => {
  const passed = listing.data.passed[id]?.find(([caller]) => caller === callerOf(listing, id, via));
  return passed?.[1] ?? listing.data.operands[id][0];
});

const toUser = moveTo(
  (listing, id, via) =>
    listing.users[id][0] ?? (listing.computationOf(id).root === id ? callerOf(listing, id, via) : undefined),
);

/** @type {(direction: number) => Action} */
const stepRow = (direction) => (viewer) =>
  tabOf(viewer.state) === TABS[0] ? viewer.go({ tab: "Instruction" }) : viewer.text.step(direction);

/** @type {(direction: number) => Action} */
const stepMatch = (direction) => (viewer) => {
  const { matches, selectedLine, listing } = viewer;
  const ahead = matches.lines.filter((line) => (line - selectedLine) * direction > 0);
  const line = (ahead.length ? ahead : matches.lines).at(direction > 0 ? 0 : -1);
  if (line === undefined) return;
  const id = listing.onLine.get(line);
  const place = id === undefined ? { at: "", of: "", via: "", line: String(line + 1) } : viewer.placeOf(id, []);
  viewer.go(viewer.resolved(place), matches.lines.includes(selectedLine) ? "step" : undefined);
};

/** @type {(key: "wrap" | "metadata") => Action} */
const flip = (key) => (viewer) => viewer.go({ [key]: viewer.state[key] ? "" : "on" }, "step");

/** @type {(change: number) => Action} */
const widenGraph = (change) => (viewer) => viewer.go({ radius: String(radiusOf(viewer.state, change)) }, "step");

/** @type {Record<string, Action>} */
const KEYS = {
  j: stepRow(1),
  k: stepRow(-1),
  h: toOperand,
  l: toUser,
  ArrowDown: stepRow(1),
  ArrowUp: stepRow(-1),
  ArrowLeft: toOperand,
  ArrowRight: toUser,
  u: moveTo(callerOf),
  o: (viewer) => {
    const { listing, selected, state } = viewer;
    if (selected === undefined || !listing.data.called[selected].length) return;
    viewer.go(toggled(viewer, selected, listing.callsOf(state.via)), "step");
  },
  n: stepMatch(1),
  N: stepMatch(-1),
  m: flip("metadata"),
  w: flip("wrap"),
  "+": widenGraph(1),
  "-": widenGraph(-1),
  "]": (viewer) => stepStage(viewer, 1),
  "[": (viewer) => stepStage(viewer, -1),
  "}": (viewer) => stepStage(viewer, 1, (stage) => stage.changed > 0),
  "{": (viewer) => stepStage(viewer, -1, (stage) => stage.changed > 0),
  t: (viewer) => {
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    viewer.go({ theme: (viewer.state.theme || usual) === "dark" ? "light" : "dark" }, "step");
  },
  ...Object.fromEntries(TABS.map((tab, key) => [key, (/** @type {App} */ app) => app.go(placeOfTab(tab))])),
};

/** @param {KeyedViewer} viewer */
export function listenToKeys(viewer) {
  const box = /** @type {HTMLInputElement} */ (byId("search"));
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  let queue = Promise.resolve();
  /**
   * An action starts from what the one before it has shown, however quickly the keys come.
   * @param {Action} action
   */
  const run = (action) => {
    const act = () => action(viewer);
    queue = queue.then(() => viewer.rendered).then(act, act);
  };
  addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target === box) {
      if (key === "Enter") run(stepMatch(event.shiftKey ? -1 : 1));
      else if (key === "Escape") box.blur();
      else return;
    } else if (key === "/") box.select();
    else if (key === "?") help.showModal();
    else if (key === "s") showPicker(viewer);
    else if (Object.hasOwn(KEYS, key) && viewer.listing.data) run(KEYS[key]);
    else if ("[]{}".includes(key)) run(KEYS[key]);
    else return;
    event.preventDefault();
  });
  box.addEventListener("input", () => viewer.go({ find: box.value }, "step"));
  const buttons = { theme: KEYS.t, wrap: KEYS.w, metadata: KEYS.m, stage: showPicker, keys: () => help.showModal() };
  for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", () => action(viewer));
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  }
}
