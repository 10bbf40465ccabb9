// The two figures that the page words for itself, since they depend on what the reader picks: a count and a sum of bytes.

const BYTE_UNITS = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @param {number} number */
export const grouped = (number) => number.toLocaleString("en-US");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * As `in_units` in hlotool/ir/wording.py, which a test compares it with.
 * @param {number} bytes
 */
export function inBytes(bytes) {
  let power = 0;
  while (power < BYTE_UNITS.length - 1 && bytes >= 1024 ** (power + 1)) power++;
  const digits = power ? 1 : 0;
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  const figure = (bytes / 1024 ** power).toLocaleString("en-US", /** @type {Intl.NumberFormatOptions} */ (options));
  return `${figure} ${BYTE_UNITS[power]}`;
}
