// Changes on their way to corrections.csv. Each is sent at once, and again until the server has saved it.

import { ask } from "./api.js";
import { $ } from "./dom.js";

const RETRY = 2000; // milliseconds

export class Saver {
  #waiting = []; // each is {row, points, forget}, with the points as a Map by name
  #sending = false;
  #timer;

  /** `onSaved` gets the server's entry for the image; `onDiscarded`, nothing. */
  constructor(onSaved, onDiscarded) {
    this.onSaved = onSaved;
    addEventListener("beforeunload", (event) => this.#waiting.length && event.preventDefault());
    $("#discard").onclick = () => {
      this.#waiting = [];
      this.#show();
      onDiscarded();
    };
  }

  add(row, points, forget) {
    const last = this.#waiting.at(-1);
    // A held key makes changes faster than a disk takes them, so those that are not yet sent become one.
    if (this.#waiting.length > 1 && last.row === row) {
      Object.assign(last, { points: new Map([...last.points, ...points]), forget });
    } else {
      this.#waiting.push({ row, points, forget });
    }
    this.#send();
  }

  /** The server's entry, with the changes that it does not have yet. */
  applied(entry) {
    return this.#waiting
      .filter((change) => change.row === entry.row)
      .reduce((before, { points, forget }) => {
        const moved = before.names.map((name, at) => (points.has(name) ? points.get(name) : before.points[at]));
        return { ...before, points: moved, marked: !forget };
      }, entry);
  }

  async #send() {
    if (this.#sending) return;
    clearTimeout(this.#timer);
    this.#sending = true;
    try {
      while (this.#waiting.length) {
        const change = this.#waiting[0];
        if ($("#unsaved").hidden) $("#saving").textContent = "Saving…";
        const entry = await ask(`rows/${change.row}`, { ...change, points: Object.fromEntries(change.points) });
        this.#waiting = this.#waiting.filter((other) => other !== change);
        this.#show();
        this.onSaved(entry);
      }
    } catch (error) {
      this.#show(error);
      this.#timer = setTimeout(() => this.#send(), RETRY);
    } finally {
      this.#sending = false;
    }
  }

  #show(error) {
    const failed = Boolean(error && this.#waiting.length);
    $("#unsaved").hidden = !failed;
    $("#unsaved span").textContent = failed ? `Not saved: ${error.message}. Trying again.` : "";
    $("#saving").textContent = failed ? "Not saved" : this.#waiting.length ? "Saving…" : "Saved";
    $("#saving").className = failed ? "bad" : "";
  }
}
