// The page's data is packed part by part, so that only what is looked at is unpacked.

const MOST_KEPT = 400; // parts; enough for the transitions of a dump of every pass

/** @type {Map<string, Promise<unknown>>} */
const unpackedParts = new Map();

/** @type {<T>(packed: Packed<T>) => Promise<T>} */
export const unpacked = (packed) => {
  const part = unpackedParts.get(packed) ?? inflated(packed);
  unpackedParts.delete(packed);
  unpackedParts.set(packed, part);
  if (unpackedParts.size > MOST_KEPT) unpackedParts.delete(unpackedParts.keys().next().value ?? "");
  return /** @type {Promise<never>} */ (part);
};

/** @param {string} base64 */
function inflated(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {<T>(column: Column<T>, index: number) => T} */
export const valueIn = (column, index) => column.values[column.positions[index]];
