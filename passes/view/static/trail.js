// Following an instruction through the stages of its module, by the transitions that Python has matched.

import { unpacked } from "./packed.js";

/**
 * What a pass did to it. Without an `id`, it is not there on the far side of that pass.
 * @typedef {{stage: number, id?: number, event?: string}} Stop
 */

/**
 * Each stage that the instruction reaches in one direction, up to `last`.
 * @param {Content} content
 * @param {{stage: number, id: number}} start
 * @param {number} last
 * @returns {Promise<Stop[]>}
 */
export async function follow({ stages }, { stage, id }, last) {
  const stops = [];
  // Unpacking is mostly waiting, so all that may be needed is started at once.
  for (const each of stages.slice(Math.min(stage, last) + 1, Math.max(stage, last) + 1)) {
    if (each.transition && each.group === stages[stage].group) unpacked(each.transition);
  }
  while (stage !== last) {
    const isForward = last > stage;
    const later = isForward ? stages.findIndex((each) => each.previous === stage) : stage;
    const next = isForward ? later : (stages[stage].previous ?? -1);
    if (next < 0) break;
    const packed = stages[later].transition;
    const transition = packed ? await unpacked(packed) : null;
    const found = transition ? (isForward ? transition.forward : transition.backward)[id] : id;
    const ending = isForward ? transition?.endings[id] : undefined;
    const event = ending ?? transition?.events[isForward ? found : id];
    stops.push({ stage: later, id: found < 0 ? undefined : found, event });
    if (found < 0) break;
    [stage, id] = [next, found];
  }
  return stops;
}

/**
 * The passes that did something to the selected instruction, in their order.
 * @type {(app: App, id: number) => Promise<Words[]>}
 */
export const trailOf = async (app, id) => {
  const { content, stage } = app;
  const at = app.listing.pathOf(id);
  const earlier = await follow(content, { stage, id }, -1);
  const later = await follow(content, { stage, id }, content.stages.length);
  return [...earlier.reverse(), ...later]
    .filter((stop) => stop.event)
    .map((stop) => {
      const place = { ...placeOfStage(app, stop.stage), at, of: String(stage) };
      return [{ text: content.stages[stop.stage].label, place }, `: ${stop.event}`];
    });
};

/**
 * The change that goes to another stage. Within one module, the selection goes along.
 * @type {(app: App, stage: number) => Partial<State>}
 */
export const placeOfStage = ({ content, state, stage: current }, stage) => {
  const isFollowed = state.at && content.stages[stage].group === content.stages[current].group;
  const selection = isFollowed ? { of: state.of || String(current) } : { at: "", of: "" };
  return { stage: String(stage), ...selection, line: "", via: "", open: "", pair: "", step: "" };
};
