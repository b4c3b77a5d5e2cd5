// The image, with zoom and pan. Points are in dfunnel's coordinates, with the centre of the top-left pixel at (0, 0);
// places are in the stage's CSS pixels.

import { $ } from "./dom.js";

const MAX_SCALE = 64; // screen pixels to one of the image's
const CRISP = 4; // the scale from which pixels are drawn as squares
const MARGIN = 20; // screen pixels that are kept round what is shown
const SLOP = 3; // screen pixels that a pointer may move in a click
const REACH = { touch: 24, other: 10 }; // screen pixels from which a point is picked up
const WHEEL = 0.002; // the logarithm of the zoom for each pixel that a wheel scrolls

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export class Viewer {
  image = null;
  scale = 1;
  #corner = [0, 0]; // the place of the image's top-left corner
  #stage = $("#stage");
  #pointers = new Map(); // the places of those that are down
  #gesture = null;
  #hover = null;
  #framed = null; // the box that fills the stage, until the user zooms or pans

  /** `editor` has points, and select(at), drag(at, point), drop(), click(point, shift) and draw(). */
  constructor(editor) {
    this.editor = editor;
    const stage = this.#stage;
    new ResizeObserver(() => (this.#framed ? this.frame(this.#framed) : this.#draw())).observe(stage);
    stage.onpointerdown = (event) => this.#down(event);
    stage.onpointermove = (event) => this.#move(event);
    stage.onpointerup = stage.onpointercancel = (event) => this.#up(event);
    stage.onpointerleave = () => (this.#hover = null);
    stage.onwheel = (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-WHEEL * event.deltaY * (event.deltaMode ? 30 : 1)), this.#place(event));
    };
  }

  get size() {
    return [this.#stage.clientWidth, this.#stage.clientHeight];
  }

  get #middle() {
    return this.size.map((side) => side / 2);
  }

  get whole() {
    return [0, 0, this.image?.width ?? 1, this.image?.height ?? 1];
  }

  /** The point under the pointer, or else in the middle of the stage. */
  get pointed() {
    return this.toPoint(this.#hover ?? this.#middle);
  }

  toPlace(point) {
    return point.map((value, axis) => this.#corner[axis] + (value + 0.5) * this.scale);
  }

  toPoint(place) {
    return place.map((value, axis) => (value - this.#corner[axis]) / this.scale - 0.5);
  }

  show(image) {
    this.image = image;
    this.#gesture = null;
  }

  /** Fills the stage with a box: x, y, width and height. */
  frame(box) {
    const [x, y, width, height] = box;
    this.scale = this.#scaleFor(box);
    this.centre([x + (width - 1) / 2, y + (height - 1) / 2]);
    this.#framed = box;
  }

  centre(point) {
    this.#pan(this.toPlace(point), this.#middle);
  }

  /** Pans to a point, if it is out of sight. */
  reveal(point) {
    const isSeen = this.toPlace(point).every((value, axis) => value > MARGIN / 2 && value < this.size[axis] - MARGIN / 2);
    if (!isSeen) this.centre(point);
  }

  zoom(factor, place = this.#middle) {
    const point = this.toPoint(place);
    this.scale = Math.min(Math.max(this.scale * factor, Math.min(1, this.#scaleFor(this.whole) / 2)), MAX_SCALE);
    this.#pan(this.toPlace(point), place);
  }

  #scaleFor([, , ...sides]) {
    return Math.min(...this.size.map((side, axis) => Math.max(side - 2 * MARGIN, 1) / sides[axis]), MAX_SCALE);
  }

  #pan(from, to) {
    this.#corner = this.#corner.map((value, axis) => value + to[axis] - from[axis]);
    this.#framed = null;
    this.#draw();
  }

  #draw() {
    const canvas = this.#stage.querySelector("canvas");
    const ratio = devicePixelRatio;
    [canvas.width, canvas.height] = this.size.map((side) => Math.round(side * ratio));
    if (this.image) {
      const context = canvas.getContext("2d");
      context.imageSmoothingEnabled = this.scale < CRISP;
      context.imageSmoothingQuality = "medium";
      context.setTransform(this.scale * ratio, 0, 0, this.scale * ratio, ...this.#corner.map((value) => value * ratio));
      context.drawImage(this.image, 0, 0);
    }
    this.editor.draw();
  }

  #place(event) {
    const { left, top } = this.#stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #down(event) {
    if (event.button === 2) return;
    const start = this.#place(event);
    this.#stage.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, start);
    if (this.#pointers.size > 1) {
      this.editor.drop();
      this.#gesture = { start, held: -1, moved: true };
      return;
    }
    const gaps = this.editor.points.map((point) => (point ? distance(this.toPlace(point), start) : Infinity));
    const least = Math.min(...gaps);
    const picks = least <= (REACH[event.pointerType] ?? REACH.other) && !event.shiftKey && event.button === 0;
    const held = picks ? gaps.indexOf(least) : -1;
    this.#gesture = { start, held, from: this.editor.points[held], moved: event.button !== 0 };
  }

  #move(event) {
    const [place, before, gesture] = [this.#place(event), this.#pointers.get(event.pointerId), this.#gesture];
    this.#hover = place;
    if (!before || !gesture) return;
    gesture.moved ||= distance(place, gesture.start) > SLOP;
    if (!gesture.moved) return;
    this.#pointers.set(event.pointerId, place);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      this.zoom(distance(place, other) / Math.max(distance(before, other), 1), other);
    } else if (gesture.held >= 0) {
      const shifted = gesture.from.map((value, axis) => value + (place[axis] - gesture.start[axis]) / this.scale);
      this.editor.drag(gesture.held, shifted);
    } else {
      this.#pan(before, place);
    }
  }

  #up(event) {
    const gesture = this.#gesture;
    this.#pointers.delete(event.pointerId);
    if (!gesture || this.#pointers.size) return;
    this.#gesture = null;
    if (gesture.moved || event.type === "pointercancel") this.editor.drop();
    else if (gesture.held >= 0) this.editor.select(gesture.held);
    else this.editor.click(this.toPoint(gesture.start), event.shiftKey);
  }
}
