// Numbers and times, as people read them.

import { now } from './api.js';

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

export const none = '–';

export const count = (n) => (n == null ? none : whole.format(n));
export const compact = (n) => short.format(n);
export const rate = (n) => (n == null ? none : `${n < 10 ? compact(n) : count(n)}/s`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const words = (identifier) => identifier.replaceAll('_', ' ');
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}`;

export function bytes(n) {
  if (n == null) return none;
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const scaled = n / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 10 ? 1 : 0)} ${units[power]}`;
}

// duration has two units, since one alone would make 71 hours read as 2 days.
export function duration(ms) {
  const units = [['d', 86_400], ['h', 3600], ['min', 60], ['s', 1]];
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  if (seconds < 120) return `${seconds} s`;
  const [[unit, size], [lesser, lesserSize]] = units.filter(([, length]) => length <= seconds);
  const rest = Math.floor((seconds % size) / lesserSize);
  return `${count(Math.floor(seconds / size))} ${unit}${rest ? ` ${rest} ${lesser}` : ''}`;
}

export const since = (unixMs) => (unixMs ? duration(now() - unixMs) : none);
export const moment = (unixMs) => new Date(unixMs).toLocaleString();
