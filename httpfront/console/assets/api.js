// Calls the management API. The login is kept for this tab only, and sent as a header: there is no cookie that
// another site could ride on.

const stored = 'trefoil-login';
const storedRefresh = 'trefoil-refresh';
// A request gets this long, in ms. The API gives up on its own after 30 s.
const timeout = 40_000;
const importTimeout = 610_000;

let skew = 0;

// now is the node's time, so that ages are right on a device whose clock is not.
export const now = () => Date.now() + skew;

export const hasLogin = () => sessionStorage.getItem(stored) !== null;
export const forgetLogin = () => [stored, storedRefresh].forEach((item) => sessionStorage.removeItem(item));

export function keepLogin(user, password) {
  sessionStorage.setItem(stored, `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`);
}

// A token is renewed after this share of its life, so that its end is not logged as a failed login.
const renewalShare = 0.6;
let renewAt = Infinity;
let renewal;

export function keepTokens({ access_token: access, refresh_token: refresh, expires_in: life }) {
  renewAt = life ? Date.now() + renewalShare * life * 1000 : Infinity;
  sessionStorage.setItem(stored, `Bearer ${access}`);
  if (refresh) sessionStorage.setItem(storedRefresh, refresh);
}

// renewed reports whether there is a newer login than one that was refused. A refresh token works once, so requests share its use.
async function renewed(refused) {
  const token = sessionStorage.getItem(storedRefresh);
  if (token && sessionStorage.getItem(stored) === refused) {
    renewAt = Infinity;
    renewal ??= post(['sign-on'], { refresh_token: token }).then((tokens) => hasLogin() && keepTokens(tokens)).finally(() => { renewal = undefined; });
    await renewal.catch((error) => error.status === 400 || Promise.reject(error));
  }
  return Boolean(token) && hasLogin() && sessionStorage.getItem(stored) !== refused;
}

// The API has RabbitMQ's words for these, which say little to a person.
const plainly = new Map([
  ['Not Found', 'This does not exist. It may have been deleted.'],
  ['Not management user', 'This user has no tag that allows the console, such as management.'],
  ['Not monitor user', 'This needs the tag monitoring, which you do not have.'],
  ['Not policymaker user', 'This needs the tag policymaker, which you do not have.'],
  ['Not administrator user', 'This needs the tag administrator, which you do not have.'],
  ['User not authorised to access virtual host', 'You have no permission in this virtual host.'],
  ['User not authorised to access object', 'This belongs to another user.'],
]);

export class Refusal extends Error {
  constructor(status, { error, reason }) {
    super(plainly.get(reason) ?? reason ?? `The node answered with status ${status}.`);
    this.status = status;
    this.kind = error;
    this.badLogin = error === 'not_authorized'; // A missing right has the same status, and is spelt with an s.
    this.shutOut = this.badLogin || reason === 'Not management user';
    this.final = status === 401 || status === 404; // What was shown before is no longer so, or no longer ours to see.
    this.unanswered = status >= 502 && !error; // A proxy speaks for the node.
  }
}

// A browser resolves dots, and a proxy may decode a slash, so that the request would reach another object.
// The API takes \xNN for any byte in a name that ends in this mark.
const mark = '\ufffd';
const spelt = (text, pattern) => text.replace(pattern, (character) => `\\x${character.charCodeAt(0).toString(16)}`);

function segment(name) {
  if (!/[/%?#]|^\.\.?$/.test(name)) return encodeURIComponent(name);
  return encodeURIComponent(name.endsWith(mark) ? spelt(name, /[/%?#]/g) : spelt(name, /[/%?#.\\]/g) + mark);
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

// call takes the path below /api as a list of names, and skips those that are undefined. exact holds
// parameters that count even when they are empty. warn is given what the node has to say beside its answer.
// A body that is a file is sent as it is, and raw returns the answer's text.
export async function call(method, names, options = {}) {
  const { query = {}, exact = [], body, reviver, warn, raw, again } = options;
  if (Date.now() > renewAt) await renewed(sessionStorage.getItem(stored)).catch(() => {}); // The old token may still do.
  const login = sessionStorage.getItem(stored);
  const parameters = new URLSearchParams([...new URLSearchParams(search(query)), ...exact]);
  const unanswered = () => {
    const doubt = method === 'GET' ? '' : ', so the request may or may not have taken effect';
    throw Object.assign(new Error(`This node does not answer${doubt}. Any other node serves the same console.`), { unanswered: true });
  };
  const response = await fetch(`api/${names.filter((name) => name !== undefined).map(segment).join('/')}?${parameters}`, {
    method,
    body: body instanceof Blob ? body : body && JSON.stringify(body),
    // Another site cannot add a header, so ours shows where a request comes from, whatever a proxy does to the Host.
    headers: { Authorization: login ?? '', 'Content-Type': 'application/json', 'X-Trefoil-Console': 'true' },
    credentials: 'omit', // Otherwise a 401 opens the browser's own login box.
    signal: AbortSignal.timeout(body instanceof Blob ? importTimeout : timeout),
  }).catch(unanswered);
  const offset = Date.parse(response.headers.get('Date')) - Date.now();
  skew = Math.abs(offset) > 2000 ? offset : 0; // The header counts whole seconds.
  if (!response.ok) {
    const refusal = new Refusal(response.status, await response.json().catch(() => ({})));
    if (refusal.badLogin && !again && await renewed(login)) return call(method, names, { ...options, again: true });
    throw refusal;
  }
  if (response.headers.has('X-Trefoil-Warning')) warn?.(response.headers.get('X-Trefoil-Warning'));
  const text = await response.text().catch(unanswered);
  if (raw) return text;
  return text ? JSON.parse(text, reviver) : null;
}

export const get = (names, query) => call('GET', names, { query, reviver: keepDigits });
export const post = (names, body) => call('POST', names, { body });
export const put = (names, body, warn) => call('PUT', names, { body, warn });

// find is get, with undefined for what does not exist.
export const find = (names) => get(names).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));

// unchanged refuses to go on if an object is no longer as a form showed it, since saving would undo another's change.
export async function unchanged(names, shown, subject) {
  const present = await find(names);
  if (JSON.stringify(present) === JSON.stringify(shown)) return;
  throw new Error(`${subject} has been ${present ? 'changed' : 'deleted'} since you saw it, so nothing was done. Cancel, and look again.`);
}

export const exchangeInPath = (name) => name || 'amq.default';
