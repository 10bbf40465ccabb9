// Memory over the schedule, and what is live at one step of it.

const CHART_COLUMNS = 800;

/** The outline of the bytes at each step. Where steps share a column it takes their greatest, so no peak is lost. */
function memoryOutline(bytes, most) {
  const columns = Math.min(bytes.length, CHART_COLUMNS);
  const heights = new Array(columns).fill(0);
  bytes.forEach((size, step) => {
    const column = Math.floor((step * columns) / bytes.length);
    heights[column] = Math.max(heights[column], size);
  });
  const edges = heights.map((size, column) => `V${1 - (0.94 * size) / (most || 1)} H${(column + 1) / columns}`);
  return `M0,1 ${edges.join(" ")} V1 z`;
}

/** Arguments, results and constants are held throughout. A temporary inside a result's memory adds nothing. */
function liveBuffers(buffers, step) {
  const isInUse = (buffer) => (buffer.spans ?? [[buffer.start, buffer.end]]).some(([start, end]) => start <= step && step <= end);
  const isLive = (buffer) => buffer.kind !== "temporary" || (!buffer.inside && isInUse(buffer));
  return buffers.filter((buffer) => !buffer.memory_space && isLive(buffer)).sort((first, second) => second.bytes - first.bytes);
}

function drawLive(app, step) {
  const { memory } = app.model.stats;
  const row = (buffer) => [instructionCell(app, buffer), buffer.kind, buffer.shape, inBytes(buffer.bytes), sourceCell(buffer)];
  const draw = (some) => table(["Live", "Kind", "Shape", ">Size", "From"], some.map(row));
  const title = [`${inBytes(memory.bytes[step])} at step ${counted(step)}, `, app.linkByName(null, memory.instructions[step])];
  return [html("h2", { id: "live" }, title), paged(liveBuffers(memory.buffers, step), draw)];
}

function drawMemory(app) {
  const { memory, peak } = app.model.stats;
  if (!memory && app.model.stats.totals) return html("p", {}, "The module has no schedule. `hlotool stats` estimates its memory, and `hlotool dump` gives XLA's own figure.");
  if (!memory) return needsValidModule();
  const steps = memory.bytes.length;
  const marker = svg("line", { y1: 0, y2: 1 });
  const area = svg("path", { d: memoryOutline(memory.bytes, peak.bytes) });
  const chart = svg("svg", { id: "memory", viewBox: "0 0 1 1", preserveAspectRatio: "none" }, area, marker);
  const slider = html("input", { id: "step", type: "range", min: 0, max: steps - 1, "aria-label": "Step of the schedule" });
  const live = html("div");
  const show = (step) => {
    slider.value = step;
    filled(marker, { x1: (step + 0.5) / steps, x2: (step + 0.5) / steps }, []);
    live.replaceChildren(...drawLive(app, step));
  };
  chart.addEventListener("click", (event) => {
    const { left, width } = chart.getBoundingClientRect();
    show(Math.min(Math.floor(((event.clientX - left) / width) * steps), steps - 1));
  });
  slider.addEventListener("input", () => show(Number(slider.value)));
  show(peak.step);
  const caveat = peak.is_estimate && html("p", {}, faint("An estimate: the module has no schedule, so its order and its fusion are guessed."));
  const toPeak = html("button", { type: "button", onclick: () => show(peak.step) }, "Peak");
  const title = html("h2", {}, `One device holds at most ${inBytes(peak.bytes)}`);
  return [title, caveat, chart, html("div", { class: "controls" }, slider, toPeak), live];
}
