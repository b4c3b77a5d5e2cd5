// The list of images: its filters, and the one page of it that the browser holds.

import { ask } from "./api.js";
import { $, html, number, reveal, statusClass } from "./dom.js";

const TYPING = 150; // milliseconds without a key, after which the list is searched

export class List {
  row = null; // the one that is open
  #page = { total: 0, start: 0, rows: [] };
  #form = $("#query");
  #moves = Promise.resolve();

  /** `onOpen` gets a row; `onError`, an error. The address's fragment keeps the query and the row over a reload. */
  constructor(overview, onOpen, onError) {
    Object.assign(this, { measures: overview.measures, onOpen, onError });
    const fields = this.#form.elements;
    for (const [status, count] of Object.entries(overview.statuses)) {
      if (status) fields.status.append(html("option", { value: status }, `${status} (${number(count)})`));
    }
    fields.status.disabled = fields.status.length === 1;
    fields.sort.append(...overview.sorts.map((sort) => html("option", { value: sort }, `by ${sort}`)));

    const kept = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) {
      if (kept.has(field.name)) field[field.type === "checkbox" ? "checked" : "value"] = kept.get(field.name);
    }
    if (kept.has("row")) this.open(Number(kept.get("row")));
    this.#showLimits();
    this.#move(() => (this.row === null ? { place: 0 } : { near: this.row }), this.row === null);

    let timer;
    this.#form.oninput = ({ target }) => {
      if (target === fields.sort) fields.least.value = fields.most.value = "";
      this.#showLimits();
      clearTimeout(timer);
      timer = setTimeout(() => this.#move(() => ({ place: 0 }), true), TYPING);
    };
    this.#form.onsubmit = (event) => event.preventDefault();
    $("#earlier").onclick = () => this.#move(() => ({ place: this.#page.start - 1 }), false);
    $("#later").onclick = () => this.#move(() => ({ place: this.#page.start + this.#page.rows.length }), false);
  }

  /** Opens the next matching image, or with -1 the previous one. */
  step(by) {
    this.#move(() => (this.row === null ? { place: 0 } : { near: this.row, place: by }), true);
  }

  open(row) {
    this.row = row;
    this.#draw();
    this.onOpen(row);
  }

  /** The row that is likely to be opened next, if any. */
  get following() {
    const rows = this.#page.rows;
    return rows[rows.findIndex((each) => each.row === this.row) + 1]?.row;
  }

  note({ row, marked }) {
    const listed = this.#page.rows.find((each) => each.row === row);
    if (!listed || listed.marked === marked) return;
    listed.marked = marked;
    this.#draw();
  }

  #query(more) {
    return new URLSearchParams([...new FormData(this.#form), ...Object.entries(more)].filter(([, value]) => value !== ""));
  }

  /** Each move starts where the last one ended, however quickly the keys came. */
  #move(where, opens) {
    this.#moves = this.#moves
      .then(async () => {
        this.#page = await ask(`rows?${this.#query(where())}`);
        if (opens && this.#page.row !== null) this.open(this.#page.row);
        else this.#draw();
      })
      .catch(this.onError);
  }

  #showLimits() {
    const { sort, least, most } = this.#form.elements;
    least.hidden = most.hidden = !this.measures.includes(sort.value);
  }

  #draw() {
    const { total, start, rows } = this.#page;
    const sort = this.#form.elements.sort.value;
    const measure = this.measures.includes(sort) ? sort : this.measures.at(-1);
    const items = rows.map(({ row, name, status, measures, marked }) => {
      const item = html(
        "li",
        { class: marked ? "marked" : "", "aria-current": row === this.row },
        html("span", {}, name),
        html("span", { class: statusClass(status) }, status),
        html("span", { title: measure ?? "" }, measure in measures ? number(measures[measure]) : ""),
      );
      item.onclick = () => {
        this.open(row);
        $("#stage").focus();
      };
      return item;
    });
    $("#rows").replaceChildren(...items);
    reveal($("#rows"));
    const range = `${number(start + 1)}–${number(start + rows.length)} of ${number(total)}`;
    $("#range").textContent = total ? range : "No image matches";
    $("#earlier").disabled = start === 0;
    $("#later").disabled = start + rows.length >= total;
    history.replaceState(null, "", `#${this.#query({ row: this.row ?? "" })}`);
  }
}
