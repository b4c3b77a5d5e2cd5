// The text round the image: its name and result, its landmarks, and what to do next.

import { $, html, number, reveal, statusClass } from "./dom.js";

const UNITS = { error: " %" };

function hint(editor, overview) {
  const { names, errors, ghosts } = editor.entry;
  if (!editor.viewer.image) return "";
  if (!names.length) return "To mark this image, add a name for each landmark, and click its place.";
  if (!editor.point) return `Click to place ${names[editor.selected]}, or press M to pass over it.`;
  return [
    "Drag a point, or nudge it with the arrow keys. Scroll to zoom, and drag the image to pan.",
    errors.some(Boolean) ? "A dashed circle is a point's expected error." : "",
    ghosts.some(Boolean) ? "A cross is a ghost: where a model that had not seen this image put the point." : "",
    overview.naming ? "N opens the next image." : "",
  ].join(" ");
}

export function drawOverview({ kind, folder, naming, command }) {
  document.title = `${folder} · dfunnel review`;
  $("#subject").textContent = `Review of ${folder}`;
  $("#command").textContent = command;
  $("#placeholder").hidden = kind !== "fit";
  $("#naming").hidden = $("[data-action=rename]").hidden = $("[data-action=remove]").hidden = !naming;
  $("[data-action=toGhost]").hidden = kind !== "model";
}

export function drawCount({ markedImages }) {
  $("#count").textContent = `${number(markedImages)} ${markedImages === 1 ? "image is" : "images are"} marked.`;
}

export function drawEntry(editor, overview) {
  const { row, name, status, reason, measures, marked, names, frame } = editor.entry;
  const facts = Object.entries(measures).map(([title, value]) => `${title} ${number(value)}${UNITS[title] ?? ""}`);
  $("#name").textContent = name;
  $("#status").textContent = status;
  $("#status").className = statusClass(status);
  const said = [reason, ...facts, marked && "✓ marked"].filter(Boolean);
  $("#facts").textContent = (status ? ["", ...said] : said).join(" · ");
  $("#hint").textContent = hint(editor, overview);

  const [aligned, address] = [$("#aligned img"), `rows/${row}/aligned`];
  $("#aligned").hidden = !(frame && editor.viewer.image);
  if (!$("#aligned").hidden && aligned.getAttribute("src") !== address) aligned.src = address;

  const items = editor.points.map((point, at) => {
    const place = point ? point.map((value) => value.toFixed(1)).join(", ") : "missing";
    const current = { "aria-current": at === editor.selected };
    const item = html("li", current, html("span", {}, names[at]), html("span", { class: "note" }, place));
    item.onclick = () => editor.select(at);
    return item;
  });
  $("#points").replaceChildren(...items);
  reveal($("#points"));
}
