// The Diff tab: what changed between two stages. The pair is in the address, so it stays while its links are followed.

import { drawBlocks } from "./blocks.js";
import { faint, html } from "./dom.js";
import { unpacked } from "./packed.js";

/** @param {Pair} pair */
const nameOfPair = (pair) => `${pair.from}-${pair.to}`;

/** @type {(app: App) => Promise<Child>} */
export const drawDiff = async (app) => {
  const { content, stage, state } = app;
  /** @param {Pair} pair */
  const distance = ({ from, to }) => to - from + (to === stage ? 0 : content.stages.length);
  const own = content.diffs.filter(({ from, to }) => from === stage || to === stage);
  own.sort((first, second) => distance(first) - distance(second));
  const pair = content.diffs.find((each) => nameOfPair(each) === state.pair) ?? own[0];
  if (!pair) return html("p", {}, "There is no other stage of this module. View a dump folder to compare stages.");
  /** @param {Pair} each */
  const title = ({ from, to }) => `${content.stages[from].label} → ${content.stages[to].label}`;
  const links = own
    .filter((each) => each !== pair)
    .map((each) => html("div", {}, html("a", app.link({ pair: nameOfPair(each) }), title(each))));
  const others = links.length > 0 && html("details", {}, html("summary", {}, faint("Compare other stages")), links);
  /** @type {App} */
  const withinPair = Object.create(app, {
    link: {
      /** @param {Partial<State>} change */
      value: (change) => {
        const stage = String(change.stage === "before" ? pair.from : pair.to);
        return app.link({ ...change, stage, pair: nameOfPair(pair), of: "", via: "", open: "", line: "", step: "" });
      },
    },
  });
  const report = drawBlocks(withinPair, await unpacked(content.reports[pair.report]));
  return [html("h2", { id: "pair" }, title(pair)), others, html("div", { id: "diff" }, report)];
};
