// Dragging and zooming a picture, by its view box.

/** @typedef {{x: number, y: number, width: number, height: number}} Area */

const ZOOM_PER_PIXEL = 0.002;
const LEAST_DRAG = 4; // pixels; anything less is a click

export class PanZoom {
  /**
   * @param {SVGElement} picture
   * @param {Area} area
   */
  constructor(picture, area) {
    this.picture = /** @type {SVGSVGElement} */ (picture);
    this.area = area;
    this.show(area);
    picture.addEventListener("pointerdown", (event) => this.drag(event));
    picture.addEventListener("dragstart", (event) => event.preventDefault());
    picture.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls the tab
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * ZOOM_PER_PIXEL));
    });
  }

  /** @param {Area} area */
  show(area) {
    this.area = area;
    this.picture.setAttribute("viewBox", `${area.x} ${area.y} ${area.width} ${area.height}`);
  }

  /** @param {number} factor */
  zoom(factor) {
    const { x, y, width, height } = this.area;
    const cut = (1 - 1 / factor) / 2;
    this.show({ x: x + width * cut, y: y + height * cut, width: width / factor, height: height / factor });
  }

  /** @param {PointerEvent} start */
  drag(start) {
    const { area, picture } = this;
    const scale = picture.getScreenCTM()?.a ?? 1;
    const ended = new AbortController();
    /** @param {PointerEvent} event */
    const move = (event) => {
      const [across, down] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (Math.hypot(across, down) < LEAST_DRAG) return;
      picture.setPointerCapture(start.pointerId); // so that the drag does not end as a click on a node
      this.show({ ...area, x: area.x - across / scale, y: area.y - down / scale });
    };
    addEventListener("pointermove", move, { signal: ended.signal });
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => ended.abort(), { once: true });
  }
}
