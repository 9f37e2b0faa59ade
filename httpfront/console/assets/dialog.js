// Asks before a change, and tells what came of it.

import { fill, h } from './dom.js';
import { sentence } from './format.js';
import { button } from './parts.js';

// toastTime is how long a result stays, in ms.
const toastTime = 6000;
const toastTimePerLetter = 60;

export const toasts = h('div', { class: 'toasts', role: 'status' });

export function toast(text) {
  const note = h('p', {}, text);
  toasts.append(note);
  setTimeout(() => note.remove(), Math.max(toastTime, toastTimePerLetter * text.length));
}

// ask shows a form, and passes its FormData to act. If that fails, the form stays with the reason.
// Otherwise it closes, and what act returned is announced. Act is also given a test of whether the form is still there.
export function ask({ title, content, verb, danger, act }) {
  const problem = h('p', { class: 'error', role: 'alert' });
  const submit = h('button', { class: danger ? 'danger solid' : 'primary' }, verb);
  const dialog = h('dialog', { 'aria-labelledby': 'question', onclose: () => dialog.remove() },
    h('form', { onsubmit }, h('h2', { id: 'question' }, title), content, problem,
      h('div', { class: 'actions' }, button('Cancel', () => dialog.close()), submit)));

  const wanted = () => dialog.open && dialog.isConnected;

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      toast(await act(new FormData(event.target), wanted));
      dialog.close();
    } catch (error) {
      if (!wanted()) toast(sentence(error.message));
      fill(problem, sentence(error.message));
      submit.disabled = false;
      submit.focus();
    }
  }

  document.body.append(dialog);
  dialog.showModal();
}
