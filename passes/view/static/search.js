// Finding instructions by opcode, name, shape, source line or scope, and lines by their text.

/**
 * `marked` is the text to highlight.
 * @typedef {{lines: number[], noun: string, marked: string}} Matches
 */

const FIELD = /^(opcode|name|shape|line|scope|text):\s*(.*)$/;
const SOURCE_LINE = /^[^\s"=]+\.\w+:\d+$/;

/**
 * A query without a field is an opcode or a source line if it can be one, and otherwise text.
 * @type {(listing: App["listing"], query: string) => Matches}
 */
export const search = (listing, query) => {
  const lowered = query.toLowerCase();
  const [, given, wanted] = FIELD.exec(lowered) ?? ["", "", lowered];
  const isOpcode = listing.data.properties.opcode.values.includes(wanted);
  const field = given || (isOpcode ? "opcode" : SOURCE_LINE.test(wanted) ? "line" : "text");
  if (!wanted) return { lines: [], noun: "line", marked: "" };
  if (field !== "text") {
    const isWanted = testOf(listing, field, wanted);
    const lines = listing.data.line.filter((_, id) => isWanted(id)).sort((first, second) => first - second);
    const marked = field === "line" || field === "scope" ? "" : field === "opcode" ? `${wanted}(` : wanted;
    if (lines.length || given) return { lines, noun: "instruction", marked };
  }
  const lines = listing.data.lines.flatMap((text, line) => (text.toLowerCase().includes(wanted) ? line : []));
  return { lines, noun: "line", marked: wanted };
};

/** @type {(listing: App["listing"], field: string, wanted: string) => (id: number) => boolean} */
const testOf = ({ data }, field, wanted) => {
  /** @type {<T>(column: Column<T>, test: (value: T) => boolean) => (id: number) => boolean} */
  const byValue = (column, test) => {
    const verdicts = column.values.map(test);
    return (id) => verdicts[column.positions[id]];
  };
  /** @param {string} text */
  const contains = (text) => text.toLowerCase().includes(wanted);
  /** @param {string} frame */
  const isFrame = (frame) =>
    /:\d+$/.test(wanted) ? `/${frame.toLowerCase().replaceAll("\\", "/")}`.endsWith(`/${wanted}`) : contains(frame);
  if (field === "opcode") return byValue(data.properties.opcode, (opcode) => opcode === wanted);
  if (field === "line") return byValue(data.properties.frames, (frames) => frames.some(isFrame));
  if (field === "shape" || field === "scope") return byValue(data.properties[field], contains);
  return (id) => contains(`%${data.name[id]}`);
};
