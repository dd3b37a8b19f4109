// Reading a data folder's write-ahead log.

import { closeSync, openSync, readdirSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';

const PAGE_BYTES = 8192;
const [PAGE_HEADER_BYTES, SEGMENT_HEADER_BYTES] = [24, 40];

export interface Segment {
  name: string;
  timeline: number;
  start: number;
  end: number;
}

const fromHex = (digits: string) => Number.parseInt(digits, 16);

export function parseLocation(text: string): number {
  const [high = '', low = ''] = text.split('/');
  return fromHex(high) * 2 ** 32 + fromHex(low);
}

export const isSegment = (name: string): boolean => /^[\dA-F]{24}$/.test(name);

export function segmentOf(name: string, segmentBytes: number): Segment {
  const start = fromHex(name.slice(8, 16)) * 2 ** 32 + fromHex(name.slice(16)) * segmentBytes;
  return { name, timeline: fromHex(name.slice(0, 8)), start, end: start + segmentBytes };
}

/** By timeline, then by position. */
export function segmentsIn(data: string): Segment[] {
  const names = readdirSync(join(data, 'pg_wal')).filter(isSegment).sort();
  const segmentBytes = names[0] ? statSync(join(data, 'pg_wal', names[0])).size : 0;
  return names.map((name) => segmentOf(name, segmentBytes));
}

export const timelineOf = (data: string): number => segmentsIn(data).at(-1)?.timeline ?? 1;

export const historyName = (timeline: number): string =>
  `${timeline.toString(16).toUpperCase().padStart(8, '0')}.history`;

/** The timelines that have a history file. */
export const historiesIn = (data: string): number[] =>
  readdirSync(join(data, 'pg_wal'))
    .filter((name) => /^[\dA-F]{8}\.history$/.test(name))
    .map(fromHex);

/** Where the record that follows `position` ends, by the length that it starts with. */
export function endOfNextRecord(data: string, position: number): number {
  const segment = segmentsIn(data).findLast(({ start, end }) => start <= position && position < end);
  if (!segment) return Number.POSITIVE_INFINITY;
  const pastHeader = (at: number) => {
    if (at % PAGE_BYTES !== 0) return at;
    return at + (at % (segment.end - segment.start) === 0 ? SEGMENT_HEADER_BYTES : PAGE_HEADER_BYTES);
  };
  const length = new Uint32Array(1);
  const file = openSync(join(data, 'pg_wal', segment.name), 'r');
  try {
    readSync(file, length, 0, length.byteLength, pastHeader(position) - segment.start);
  } finally {
    closeSync(file);
  }
  let end = position;
  for (let left = length[0] ?? 0; left > 0; ) {
    end = pastHeader(end);
    const part = Math.min(left, PAGE_BYTES - (end % PAGE_BYTES));
    [end, left] = [end + part, left - part];
  }
  return end;
}
