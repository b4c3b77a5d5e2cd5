// What is drawn over the image: points and their names, expected errors, ghosts, the box and a run's frame.

import { $, svg } from "./dom.js";

const RADIUS = 5; // screen pixels. A mark is a ring, so that the place it marks can be seen.
const LETTER = [7, 13]; // the width and height that a name's letter takes, about

export const same = (a, b) => (a && b ? Math.hypot(a[0] - b[0], a[1] - b[1]) < 1e-3 : !a && !b);

/** A shape, on a dark copy of itself. */
function outlined(kind, tag, attributes, ...more) {
  return svg("g", { class: kind }, svg("g", { class: "shade" }, svg(tag, attributes)), svg(tag, attributes), ...more);
}

function boxCorners([x, y, width, height]) {
  return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]].map(([u, v]) => [u - 0.5, v - 0.5]);
}

/** The points whose names fit without covering another name. The selected one's always does. */
function labelled(places, names, selected) {
  const taken = new Map();
  for (const at of new Set([selected, ...places.keys()])) {
    if (!places[at]) continue;
    const [x, y] = places[at];
    const end = x + 2 * RADIUS + LETTER[0] * names[at].length;
    const covers = ([left, right, top]) => x < right && left < end && Math.abs(y - top) < LETTER[1];
    if (![...taken.values()].some(covers)) taken.set(at, [x, end, y]);
  }
  return taken;
}

export function drawOverlay(viewer, entry, points, selected, showsNames) {
  const layer = $("#stage svg");
  layer.replaceChildren();
  if (!entry || !viewer.image) return;
  const polygon = (kind, corners) => outlined(kind, "polygon", { points: corners.map((each) => viewer.toPlace(each)) });
  const circle = (kind, [cx, cy], r, ...more) => outlined(kind, "circle", { cx, cy, r }, ...more);
  if (entry.box) layer.append(polygon("box", boxCorners(entry.box)));
  if (entry.frame) layer.append(polygon("frame", entry.frame));

  const places = points.map((point) => point && viewer.toPlace(point));
  const named = labelled(places, entry.names, selected);
  const marks = entry.names.map((name, at) => {
    const [place, found, error, ghost] = [places[at], entry.found[at], entry.errors[at], entry.ghosts[at]];
    if (found && error > 0) layer.append(circle("error", viewer.toPlace(found), error * viewer.scale));
    if (ghost) {
      const end = viewer.toPlace(ghost);
      layer.append(outlined("ghost", "path", { d: `M${place ?? end}L${end}m-4,-4l8,8m0,-8l-8,8` }));
    }
    if (!place) return "";
    const kind = `point${at === selected ? " selected" : ""}${found && !same(found, points[at]) ? " moved" : ""}`;
    const isNamed = at === selected || (showsNames && named.has(at));
    const label = isNamed ? svg("text", { x: place[0] + RADIUS + 3, y: place[1] - RADIUS }, name) : "";
    const mark = circle(kind, place, at === selected ? RADIUS + 2 : RADIUS, label);
    mark.dataset.name = name;
    return mark;
  });
  layer.append(...marks, marks[selected] ?? "");
}
