// Calls the management API. The login is kept for this tab only, and sent as a header: there is no cookie that
// another site could ride on.

const stored = 'trefoil-login';
// A request gets this long, in ms. The API gives up on its own after 30 s.
const timeout = 40_000;

let skew = 0;

// now is the node's time, so that ages are right on a device whose clock is not.
export const now = () => Date.now() + skew;

export const hasLogin = () => sessionStorage.getItem(stored) !== null;
export const forgetLogin = () => sessionStorage.removeItem(stored);

export function keepLogin(user, password) {
  sessionStorage.setItem(stored, btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`))));
}

export class Refusal extends Error {
  constructor(status, { error, reason }) {
    super(reason ?? `The node answered with status ${status}.`);
    this.status = status;
    this.kind = error;
  }

  // A missing right has the same status, and is spelt with an s.
  get badLogin() {
    return this.kind === 'not_authorized';
  }
}

function segment(name) {
  // A browser resolves these even when they are escaped, and the request would reach another object.
  if (name === '.' || name === '..') throw new Error(`A browser cannot address the name "${name}". Use the trefoil command.`);
  return encodeURIComponent(name);
}

// search makes a query string. It leaves out empty values, and repeats a parameter for an array.
export function search(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== '')).toString();
  return text && `?${text}`;
}

// keepDigits has JSON.parse keep a number that it would round, such as a 64-bit id in a header.
export const keepDigits = (_, value, context) =>
  (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER && context ? JSON.rawJSON(context.source) : value);

// call takes the path below /api as a list of names, and skips those that are undefined.
export async function call(method, names, { query = {}, body, reviver } = {}) {
  const url = `api/${names.filter((name) => name !== undefined).map(segment).join('/')}${search(query)}`;
  const response = await fetch(url, {
    method,
    body: body && JSON.stringify(body),
    headers: { Authorization: `Basic ${sessionStorage.getItem(stored)}`, 'Content-Type': 'application/json' },
    credentials: 'omit', // Otherwise a 401 opens the browser's own login box.
    signal: AbortSignal.timeout(timeout),
  }).catch(() => {
    throw new Error(`This node does not answer${method === 'GET' ? '' : ', so the request may or may not have taken effect'}. Any other node serves the same console.`);
  });
  const offset = Date.parse(response.headers.get('Date')) - Date.now();
  skew = Math.abs(offset) > 2000 ? offset : 0; // The header counts whole seconds.
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response.headers.has('Content-Type') ? JSON.parse(await response.text(), reviver) : null;
}

export const get = (names, query) => call('GET', names, { query });
export const post = (names, body) => call('POST', names, { body });
export const put = (names, body) => call('PUT', names, { body });

export const exchangeInPath = (name) => name || 'amq.default';
