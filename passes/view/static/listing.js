// One module's text and instructions, with the ways to look things up in them. An instruction is its number.

import { valueIn } from "./packed.js";

/** @type {WeakMap<ListingData, Listing>} */
const listings = new WeakMap();

/** @param {ListingData} data */
export function listingOf(data) {
  const listing = listings.get(data) ?? new Listing(data);
  listings.set(data, listing);
  return listing;
}

export class Listing {
  /** @param {ListingData} data */
  constructor(data) {
    this.data = data;
    this.computationNumbers = new Map(data.computations.map((each, number) => [each.name, number]));
    /** @type {Map<string, number>[]} */
    this.members = data.computations.map(() => new Map());
    /** @type {number[][]} */
    this.callers = data.computations.map(() => []);
    /** @type {number[][]} */
    this.users = data.name.map(() => []);
    /** @type {Map<number, number>} */
    this.onLine = new Map();
    data.name.forEach((name, id) => {
      this.members[data.computation[id]].set(name, id);
      this.onLine.set(data.line[id], id);
      for (const operand of data.operands[id]) if (this.users[operand].at(-1) !== id) this.users[operand].push(id);
      for (const callee of data.called[id]) if (this.callers[callee].at(-1) !== id) this.callers[callee].push(id);
    });
  }

  get root() {
    return this.data.computations[this.data.entry].root;
  }

  /**
   * @template {keyof Properties} Key
   * @param {Key} key
   * @param {number} id
   * @returns {Properties[Key]}
   */
  property(key, id) {
    return valueIn(this.data.properties[key], id);
  }

  /** @param {number} id */
  computationOf(id) {
    return this.data.computations[this.data.computation[id]];
  }

  /** @param {number} id */
  pathOf(id) {
    return `${this.computationOf(id).name}/${this.data.name[id]}`;
  }

  /** @param {string} path */
  find(path) {
    const [computation, name] = path.split("/");
    return this.members[this.computationNumbers.get(computation) ?? -1]?.get(name);
  }

  /** @param {number[]} calls */
  chainOf(calls) {
    return calls.map((id) => this.pathOf(id)).join(">");
  }

  /**
   * The calls of a chain. There are none unless each stands in what the one before it calls.
   * @param {string} chain
   */
  callsOf(chain) {
    const calls = chain.split(">").map((path) => this.find(path) ?? -1);
    const holds = calls.every((id, depth) => id >= 0 && (!depth || this.calls(calls[depth - 1], id)));
    return holds ? calls : [];
  }

  /** @type {(caller: number, id: number) => boolean} */
  calls = (caller, id) => this.data.called[caller].includes(this.data.computation[id]);
}
