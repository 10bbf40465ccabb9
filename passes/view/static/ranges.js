// Between offsets into an element's text and places among its nodes.

/** @type {(element: Element, start: number, end: number) => Range} */
export const rangeWithin = (element, start, end) => {
  const range = new Range();
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let offset = 0;
  while (offset < end && walker.nextNode()) {
    const node = /** @type {Text} */ (walker.currentNode);
    if (offset <= start && start < offset + node.length) range.setStart(node, start - offset);
    if (end <= offset + node.length) range.setEnd(node, end - offset);
    offset += node.length;
  }
  return range;
};

/** @type {(element: Element, node: Node, offset: number) => number} */
export const offsetWithin = (element, node, offset) => {
  const range = new Range();
  range.setStart(element, 0);
  range.setEnd(node, offset);
  return range.toString().length;
};
