// All of the page's state is in its address, so that a reload, Back and a link sent to someone show the same view.

/** @type {State} */
const DEFAULTS = {
  stage: "",
  tab: "",
  at: "",
  line: "",
  of: "",
  via: "",
  open: "",
  find: "",
  group: "",
  size: "",
  box: "",
  step: "",
  stack: "",
  pair: "",
  radius: "",
  theme: "",
  metadata: "",
  wrap: "",
  split: "",
};

/** @returns {State} */
export function readAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([key]) => Object.hasOwn(DEFAULTS, key));
  return { ...DEFAULTS, ...Object.fromEntries(given) };
}

/**
 * It is absolute, since a relative one in a notebook's frame would lead to the notebook.
 * @param {State} state
 */
export function addressOf(state) {
  const fragment = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  return `${location.href.split("#")[0]}#${fragment.toString().replaceAll("%2F", "/")}`;
}

/** @type {(state: State, isStep: boolean) => void} */
export const writeAddress = (state, isStep) => {
  try {
    if (isStep) history.replaceState(null, "", addressOf(state));
    else history.pushState(null, "", addressOf(state));
  } catch (error) {
    // A browser may refuse a frame, or a key that is held down. The page goes on with the state that it has.
    if (!(error instanceof DOMException)) throw error;
  }
};
