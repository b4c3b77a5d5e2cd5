// The open image's landmarks: which is selected, how they change, and how a change is undone.

import { ask, picture } from "./api.js";
import { $, say } from "./dom.js";
import { drawOverlay, same } from "./overlay.js";
import { Saver } from "./saver.js";
import { Viewer } from "./viewer.js";

const CONTEXT = 0.3; // of an object's size, shown round it when it is opened
const SMALL = 0.5; // of the image's sides: an object smaller than this is opened close up

const rounded = (point) => point && point.map((value) => Math.round(value * 100) / 100);

/** The part of the image to show first. */
function opening({ box, found, status }, whole) {
  const points = status === "poor" ? [] : found.filter(Boolean); // a poor fit may lie anywhere
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const [x, y, width, height] = box ?? [left, top, Math.max(...xs) - left, Math.max(...ys) - top];
  const margin = CONTEXT * Math.max(width, height);
  const isSmall = margin > 0 && width < SMALL * whole[2] && height < SMALL * whole[3];
  return isSmall ? [x - margin, y - margin, width + 2 * margin, height + 2 * margin] : whole;
}

export class Editor {
  entry = null; // the open image's, as the server gives it, with the changes that are not yet saved
  selected = 0;
  showsNames = true;
  done = []; // each step is {row, before, after}, and each of those {points, forget}
  undone = [];
  #row = null; // the one that was last asked for
  #dragged = null;
  #pictures = new Map(); // promises, by row: the open one and the next
  #loading = Promise.resolve();

  /** `onChange` is called whenever what is shown changes; `onSaved`, with the entry of any image that was saved. */
  constructor(onChange, onSaved) {
    this.onChange = onChange;
    this.viewer = new Viewer(this);
    const saved = (entry) => {
      this.#take(entry);
      onSaved(entry);
    };
    this.saver = new Saver(saved, () => {
      this.forgetSteps();
      this.refresh();
    });
  }

  /** Nothing can be changed in an image that is not on the screen. */
  get isReady() {
    return Boolean(this.viewer.image) && this.entry?.row === this.#row;
  }

  get points() {
    return (this.entry?.points ?? []).map((point, at) => (this.#dragged?.at === at ? this.#dragged.point : point));
  }

  get point() {
    return this.points[this.selected];
  }

  async open(row) {
    if (row === this.#row && this.isReady) return;
    this.#row = row;
    this.prepare(row);
    $("#stage").ariaBusy = true;
    const { image = null, fault } = await this.#picture(row);
    if (row !== this.#row) return;
    const entry = await ask(`rows/${row}`);
    if (row !== this.#row) return;
    this.entry = this.saver.applied(entry);
    this.#dragged = null;
    this.selected = entry.found.some(Boolean) ? 0 : Math.max(this.entry.points.indexOf(null), 0);
    this.viewer.show(image);
    this.viewer.frame(opening(entry, this.viewer.whole));
    say($("#fault"), fault && `This image cannot be shown: ${fault}.`);
    $("#stage").ariaBusy = false;
    this.onChange();
  }

  /** Fetches a picture ahead of its turn, and lets go of all but that and the open one. */
  prepare(row) {
    for (const other of this.#pictures.keys()) if (other !== row && other !== this.#row) this.#pictures.delete(other);
    if (row !== undefined) this.#picture(row);
  }

  /** Takes in what other tabs have saved. */
  async refresh() {
    if (this.entry) this.#take(await ask(`rows/${this.entry.row}`));
  }

  draw() {
    drawOverlay(this.viewer, this.entry, this.points, this.selected, this.showsNames);
  }

  select(at) {
    const count = this.points.length;
    this.selected = count && (at + count) % count;
    if (this.point) this.viewer.reveal(this.point);
    this.#changed();
  }

  drag(at, point) {
    if (!this.isReady) return;
    this.selected = at;
    this.#dragged = { at, point: rounded(point) };
    this.#changed();
  }

  drop() {
    const dragged = this.#dragged;
    this.#dragged = null;
    if (dragged) this.put(dragged.point, dragged.at);
  }

  /** A plain click only places a point that is missing, so that a stray one moves nothing. */
  click(point, shift) {
    if (!this.isReady || (this.point && !shift)) return;
    const wasMissing = !this.point;
    this.put(point);
    const next = wasMissing ? this.points.indexOf(null, this.selected) : this.selected + 1;
    if (next > 0 && next < this.points.length) this.select(next);
  }

  put(point, at = this.selected) {
    if (this.isReady && at < this.points.length) this.#change(new Map([[this.entry.names[at], rounded(point)]]));
  }

  nudge(x, y) {
    if (!this.point) return;
    this.put([this.point[0] + x, this.point[1] + y]);
    this.viewer.reveal(this.point);
  }

  accept() {
    if (!this.entry.marked) this.#change(new Map());
  }

  reset() {
    const { names, points, found } = this.entry;
    this.#change(new Map(names.flatMap((name, at) => (same(points[at], found[at]) ? [] : [[name, found[at]]]))), true);
  }

  /** Both return the row that changed, which may not be the open one. */
  undo() {
    return this.#replay(this.done, this.undone, "before");
  }

  redo() {
    return this.#replay(this.undone, this.done, "after");
  }

  forgetSteps() {
    this.done = [];
    this.undone = [];
  }

  #change(points, forget = false) {
    const { row, names, marked } = this.entry;
    const old = new Map([...points.keys()].map((name) => [name, this.entry.points[names.indexOf(name)]]));
    this.undone = [{ row, before: { points: old, forget: !marked }, after: { points, forget } }];
    this.redo();
  }

  #replay(from, to, side) {
    const step = from.pop();
    to.push(step);
    const { points, forget } = step[side];
    this.saver.add(step.row, points, forget);
    if (step.row === this.entry?.row) {
      if (points.size === 1) this.selected = Math.max(this.entry.names.findIndex((name) => points.has(name)), 0);
      this.#take(this.entry);
    }
    return step.row;
  }

  #take(entry) {
    if (entry.row !== this.entry?.row) return;
    this.entry = this.saver.applied(entry);
    this.selected = Math.max(Math.min(this.selected, entry.names.length - 1), 0);
    this.#changed();
  }

  #changed() {
    this.draw();
    this.onChange();
  }

  /** Pictures load one at a time, so those that a held key has already passed are never decoded. */
  #picture(row) {
    const load = async () => (row === this.#row || this.#pictures.has(row) ? { image: await picture(row) } : {});
    const failed = (error) => {
      this.#pictures.delete(row);
      return { fault: error.message };
    };
    if (!this.#pictures.has(row)) this.#pictures.set(row, (this.#loading = this.#loading.then(load).catch(failed)));
    return this.#pictures.get(row);
  }
}
