// A Page is one visit to one address: what its module may know, and the refreshing that ends with the visit.

import { address } from './parts.js';

// interval is the pause between refreshes, in ms. A slow node gets a longer one, so that we take a fifth of its time at most.
const interval = 2000;
const maxInterval = 15_000;
const restFactor = 4;

export class Page {
  #tasks = [];
  #timer;
  #running = false;
  #again = false;
  #closed = false;
  #session;

  // error is that of the latest refresh, and freshAt when one last worked, or else when the visit began.
  error;
  freshAt = performance.now();
  loaded = false;
  onchange;
  onclose;

  constructor(name, query, session) {
    Object.assign(this, { name, query });
    this.#session = session;
  }

  get user() { return this.#session.user; }
  get pulse() { return this.#session.pulse; }
  get vhosts() { return this.#session.vhosts; }
  get vhost() { return this.#session.vhost; }

  // can reports whether the user has a tag, or is an administrator.
  can(tag) {
    return this.user.tags.includes(tag) || this.user.tags.includes('administrator');
  }

  // manyVhosts is whether a list needs to say where each thing is.
  get manyVhosts() {
    return this.vhost === undefined && this.vhosts.length > 1;
  }

  // remember puts state into the address without a new visit, so that a reload or a link brings it back.
  remember(changes) {
    Object.assign(this.query, changes);
    if (!this.#closed) history.replaceState(null, '', address(this.name, this.query));
  }

  live(task) {
    this.#tasks.push(task);
  }

  // Refreshes never overlap, so an old answer cannot overwrite a newer one.
  async refresh() {
    if (this.#closed) return;
    this.#again = this.#running;
    if (this.#running) return;
    clearTimeout(this.#timer);
    this.#running = true;
    const began = performance.now();
    const outcomes = await Promise.allSettled(this.#tasks.map((task) => task()));
    this.#running = false;
    if (this.#closed) return;
    this.error = outcomes.find((outcome) => outcome.reason)?.reason;
    if (!this.error) Object.assign(this, { freshAt: performance.now(), loaded: true });
    this.onchange();
    const rest = Math.min(Math.max(interval, restFactor * (performance.now() - began)), maxInterval);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), this.#again ? 0 : rest);
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.onclose();
  }
}
