// The rows of the text pane: the module's lines, with what each opened call runs below it.

/**
 * `via` are the opened calls around the row. A row with a `label` is the title of a called computation.
 * @typedef {{line: number, via: number[], label?: string, isOpen?: boolean}} Row
 */

/**
 * The chains of the calls that are open, which those around the selection always are.
 * @param {State} state
 */
export function openChains(state) {
  const around = state.via.split(">").map((_, depth, calls) => calls.slice(0, depth + 1).join(">"));
  return new Set([...state.open.split(","), ...around].filter(Boolean).sort());
}

/** @type {(listing: App["listing"], open: Set<string>) => Row[]} */
export const rowsOf = (listing, open) => {
  const { data } = listing;
  const opened = new Set([...open].map((chain) => listing.callsOf(chain).join()));
  /** @type {Row[]} */
  const rows = [];
  /** @type {(line: number, via: number[]) => void} */
  const add = (line, via) => {
    const id = listing.onLine.get(line);
    const isOpen = id !== undefined && data.called[id].length > 0 && opened.has([...via, id].join());
    rows.push({ line, via, isOpen });
    if (!isOpen) return;
    const inside = [...via, id];
    data.called[id].forEach((callee, position) => {
      const { name, line: start } = data.computations[callee];
      rows.push({ line: start, via: inside, label: `${listing.property("roles", id)[position]}: %${name}` });
      const lines = new Set([...listing.members[callee].values()].map((member) => data.line[member]));
      for (const each of [...lines].sort((first, second) => first - second)) add(each, inside);
    });
  };
  /** @type {number[]} */
  const outermost = [];
  for (let line = 0; line < data.lines.length; line++) add(line, outermost);
  return rows;
};

/**
 * The change that opens or closes a call, and selects it.
 * @type {(app: App, id: number, via: number[]) => Partial<State>}
 */
export const toggled = (app, id, via) => {
  const chain = app.listing.chainOf([...via, id]);
  const open = [...openChains(app.state)];
  const kept = open.includes(chain) ? open.filter((each) => !`${each}>`.startsWith(`${chain}>`)) : [...open, chain];
  return { ...app.placeOf(id, via), open: kept.join(",") };
};
