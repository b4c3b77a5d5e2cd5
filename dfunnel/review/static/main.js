// Joins the list, the editor and the panels, and gives each action its button and its keys.

import { ask } from "./api.js";
import { $, say } from "./dom.js";
import { Editor } from "./editor.js";
import { List } from "./list.js";
import { drawCount, drawEntry, drawOverview } from "./panels.js";

const ZOOM = 1.5; // for each press
const CLOSE = 4; // times as close as the whole image, when zoomed to a point
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  n: "nextImage", pagedown: "nextImage", b: "previousImage", pageup: "previousImage", a: "accept", r: "reset",
  ".": "nextPoint", ",": "previousPoint", p: "place", m: "missing", delete: "missing", g: "toGhost", u: "undo",
  "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", z: "zoomToPoint", f: "whole", l: "names", "/": "search",
};
const CONTROL_KEYS = { z: "undo", y: "redo" };

const complain = (error) => say($("#problem"), error?.message);
addEventListener("unhandledrejection", (event) => complain(event.reason));

const overview = await ask("overview");
const editor = new Editor(update, (entry) => {
  list.note(entry);
  drawCount(entry);
});
const viewer = editor.viewer;
const list = new List(overview, open, complain);

const hasLandmark = () => editor.isReady && editor.points.length > 0;

// Each action, and when it is possible if not always.
const actions = {
  nextImage: [() => list.step(1)],
  previousImage: [() => list.step(-1)],
  accept: [accept, () => editor.isReady && (editor.entry.marked || editor.points.some(Boolean))],
  reset: [() => editor.reset(), () => editor.isReady && editor.entry.marked],
  undo: [() => list.open(editor.undo()), () => editor.done.length],
  redo: [() => list.open(editor.redo()), () => editor.undone.length],
  nextPoint: [() => editor.select(editor.selected + 1), hasLandmark],
  previousPoint: [() => editor.select(editor.selected - 1), hasLandmark],
  place: [() => editor.put(viewer.pointed), hasLandmark],
  missing: [() => (editor.point ? editor.put(null) : editor.select(editor.selected + 1)), hasLandmark],
  toGhost: [() => editor.put(editor.entry.ghosts[editor.selected]), () => editor.entry?.ghosts[editor.selected]],
  rename: [renameSelected, hasLandmark],
  remove: [() => rename(editor.entry.names[editor.selected], null), hasLandmark],
  zoomIn: [() => zoom(ZOOM)],
  zoomOut: [() => zoom(1 / ZOOM)],
  zoomToPoint: [zoomToPoint, () => editor.point],
  whole: [() => viewer.frame(viewer.whole)],
  names: [toggleNames],
  search: [() => $("#query [name=search]").select()],
};
const isPossible = (name) => !actions[name][1] || Boolean(actions[name][1]());
const act = (name) => isPossible(name) && actions[name][0]();

async function open(row) {
  complain(null);
  await editor.open(row);
  if (editor.entry) drawCount(editor.entry);
  if (row === list.row) editor.prepare(list.following);
}

function update() {
  if (editor.entry) drawEntry(editor, overview);
  for (const button of document.querySelectorAll("[data-action]")) button.disabled = !isPossible(button.dataset.action);
}

function accept() {
  editor.accept();
  list.step(1);
}

function zoom(factor) {
  if (editor.point) viewer.reveal(editor.point);
  viewer.zoom(factor, editor.point ? viewer.toPlace(editor.point) : undefined);
}

function zoomToPoint() {
  const [width, height] = viewer.whole.slice(2).map((side) => side / CLOSE);
  viewer.frame([editor.point[0] - (width - 1) / 2, editor.point[1] - (height - 1) / 2, width, height]);
}

function toggleNames() {
  editor.showsNames = !editor.showsNames;
  editor.draw();
}

/** With no old name it adds a landmark, and with no new one it removes one. */
async function rename(old, name) {
  complain(null);
  await ask("names", { old, new: name });
  if (old !== null) editor.forgetSteps(); // they hold the old name
  await editor.refresh();
}

function renameSelected() {
  const old = editor.entry.names[editor.selected];
  const name = prompt("The landmark's new name", old)?.trim();
  if (name && name !== old) rename(old, name);
}

$("#naming").onsubmit = async (event) => {
  event.preventDefault();
  const field = event.target.elements.landmark;
  const name = field.value.trim();
  field.value = "";
  await rename(null, name);
  if (editor.point) editor.select(editor.points.length - 1);
};

for (const button of document.querySelectorAll("[data-action]")) button.onclick = () => act(button.dataset.action);

addEventListener("keydown", (event) => {
  const { key, target, shiftKey, altKey } = event;
  const control = event.ctrlKey || event.metaKey;
  if (target.matches("input, select")) {
    if (key === "Escape" || (key === "Enter" && target.form.id === "query")) {
      event.preventDefault();
      $("#stage").focus();
    }
  } else if (key in ARROWS && !control) {
    event.preventDefault();
    editor.nudge(...ARROWS[key].map((sign) => sign * (shiftKey ? 10 : altKey ? 0.1 : 1)));
  } else if (!altKey) {
    const name = (control ? CONTROL_KEYS : KEYS)[key.toLowerCase()];
    if (!name) return;
    event.preventDefault();
    // A held key must not accept images that nobody has looked at.
    if (!(name === "accept" && event.repeat)) act(name === "undo" && shiftKey ? "redo" : name);
  }
});
addEventListener("focus", () => editor.refresh());

drawOverview(overview);
update();
