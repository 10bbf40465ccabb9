// One line of HLO, with colours and links. What is long and seldom read is folded, but stays in the line's text.

import { html } from "./dom.js";

const TOKEN =
  /("[^"\\]*(?:\\.[^"\\]*)*")|(\/\/.*|\/\*.*?\*\/)|([a-z]\w*\[[^\]]*\](?:\{[^{}]*\})?)|(%?[A-Za-z_][\w.-]*)/g;
const FOLD_START = /"[^"\\]*(?:\\.[^"\\]*)*"|(?<=\b(?:metadata|backend_config)=)[{"]|(?<= = |-> |^(?:ENTRY )?\S+ )\(/g;
const BRACKET_OR_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"|[(){}]/g;
const LONGEST_OPEN_SHAPE = 60; // characters
const LONGEST_COLOURED = 20_000; // characters; the rest of a longer stretch is one fold, which is quick to draw

/** @type {(text: string, start: number) => number} */
const endOfGroup = (text, start) => {
  let depth = 0;
  for (const found of text.slice(start).matchAll(BRACKET_OR_STRING)) {
    if (found[0].length === 1) depth += "({".includes(found[0]) ? 1 : -1;
    if (!depth) return start + found.index + found[0].length;
  }
  return text.length;
};

/**
 * The insides of metadata, of backend configs and of long tuples of shapes.
 * @param {string} text
 */
function foldsOf(text) {
  /** @type {[start: number, end: number][]} */
  const folds = [];
  for (const { 0: opening, index } of text.matchAll(FOLD_START)) {
    const isOtherString = opening[0] === '"' && !text.endsWith("backend_config=", index);
    if (isOtherString || index < (folds.at(-1)?.[1] ?? 0)) continue;
    const end = endOfGroup(text, index);
    if (end - index > (opening === "(" ? LONGEST_OPEN_SHAPE : 2)) folds.push([index + 1, end - 1]);
  }
  return folds;
}

/** @param {Child} content */
const fold = (content) => html("span", { class: "fold", title: "Click to unfold" }, html("span", {}, content));

/**
 * `via` are the opened calls around the line.
 * @type {(app: App, line: number, via: number[]) => Child}
 */
export const drawCode = (app, line, via) => {
  const { listing } = app;
  const text = listing.data.lines[line];
  const id = listing.onLine.get(line);

  /** @type {(token: string, start: number) => Child} */
  const word = (token, start) => {
    const following = text[start + token.length];
    if (following === "=") return token;
    if (id !== undefined && following === "(" && token[0] !== "%") return html("span", { class: "opcode" }, token);
    const name = token.replace("%", "");
    const callee = listing.computationNumbers.get(name) ?? -1;
    const local = id === undefined ? undefined : listing.members[listing.data.computation[id]].get(name);
    // A computation and an instruction may have one name. Only an attribute can name the computation.
    const isCallee = id !== undefined && listing.data.called[id].includes(callee);
    const isAttribute = () => /(?:[^ ]=|_computations=\{[^}]*)$/.test(text.slice(Math.max(start - 2000, 0), start));
    if (callee >= 0 && (id === undefined || (isCallee && (local === undefined || isAttribute())))) {
      return html("a", { tabindex: -1, ...app.link(app.placeOf(listing.data.computations[callee].root)) }, token);
    }
    if (local === undefined) return token;
    const attributes = { class: local === id ? "definition" : "", tabindex: -1, draggable: "false" };
    return html("a", { ...attributes, ...app.link(app.placeOf(local, via)) }, token);
  };

  /** @type {(start: number, end: number) => Child[]} */
  const coloured = (start, last) => {
    const end = Math.min(last, start + LONGEST_COLOURED);
    /** @type {Child[]} */
    const parts = [];
    let position = start;
    for (const found of text.slice(start, end).matchAll(TOKEN)) {
      const [token, string, comment, shape] = found;
      const style = string ? "string" : comment ? "faint" : shape ? "shape" : null;
      parts.push(text.slice(position, start + found.index));
      parts.push(style ? html("span", { class: style }, token) : word(token, start + found.index));
      position = start + found.index + token.length;
    }
    return [...parts, text.slice(position, end), last > end && fold(text.slice(end, last))];
  };

  /** @type {Child[]} */
  const parts = [];
  let position = 0;
  for (const [start, end] of foldsOf(text)) {
    parts.push(coloured(position, start), fold(text.slice(start, end)));
    position = end;
  }
  return [parts, coloured(position, text.length)];
};
