// A search for messages: from what a person typed to what the API takes, and back into words.

import { key } from './text.js';

// Space around a term is taken for a slip. Quotes keep it, and can ask for an empty term.
const quoted = /^["'“‘„](.*)["'”’“]$/s;
const term = (typed) => (typed.trim() === '' ? undefined : typed.trim().replace(quoted, '$1'));

// typedAs is what a person would type for a term.
export const typedAs = (text) => (term(text) === text ? text : `"${text}"`);

function header(typed) {
  const [, name, value = ''] = typed.match(/^([^:=]*)(?:[:=](.*))?$/s);
  return typed.trim() === '' ? undefined : { [term(name) ?? '']: term(value) ?? null };
}

// filterOf takes the search form's fields, and returns a filter as remove and replay take it.
export function filterOf(fields) {
  const filter = {
    contains: fields.body.trim() || undefined, // Quotes are likely to be in the body itself.
    routing_key: term(fields.routing_key),
    message_id: term(fields.message_id),
    correlation_id: term(fields.correlation_id),
    order_key: term(fields.order_key),
    tenant: term(fields.tenant),
    headers: header(fields.header),
    state: fields.state || undefined,
    from: term(fields.from),
  };
  return Object.fromEntries(Object.entries(filter).filter(([, wanted]) => wanted !== undefined));
}

// queryOf is the same filter as browsing takes it.
export function queryOf({ headers = {}, ...rest }) {
  return new URLSearchParams([...Object.entries(rest), ...Object.entries(headers).map(([name, value]) => ['header', value === null ? name : `${name}:${value}`])]);
}

const phrases = {
  contains: 'body contains', routing_key: 'routing key is', message_id: 'message id is', correlation_id: 'correlation id is',
  order_key: 'order key is', tenant: 'tenant is', state: 'state is',
};

export function describe({ headers = {}, ...rest }) {
  const conditions = [
    ...Object.entries(rest).map(([field, wanted]) => [`${phrases[field]} `, key(wanted)]),
    ...Object.entries(headers).map(([name, value]) => ['header ', key(name), value === null ? ' is present' : [' is ', key(value)]]),
  ];
  return conditions.length === 0 ? 'none: every ready, delayed and parked message' : conditions.map((condition, i) => [i > 0 && ', and ', condition]);
}
