import { appendFileSync, closeSync, createReadStream, createWriteStream, fstatSync, openSync, readSync } from 'node:fs';
import { rename, stat, truncate } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { Chunk } from '../base/lines.ts';
import { HOOKS_LOG } from './protocol.ts';

const LARGEST_CHUNK_BYTES = 256 * 1024;
const LARGEST_LOG_BYTES = 10 * 1024 * 1024;

export function logLine(privateFolder: string, message: string): void {
  try {
    appendFileSync(`${privateFolder}/${HOOKS_LOG}`, `${new Date().toISOString()} ${message}\n`);
  } catch {
    // A full disk is no reason to stop taking part.
  }
}

/**
 * Keeps a log to 10 MB, with two older files beside it. The process writes straight to the file, so
 * that it can outlive the agent; the file is therefore copied and emptied, not renamed.
 */
export async function rotate(log: string): Promise<void> {
  const size = (await stat(log).catch(() => undefined))?.size ?? 0;
  if (size < LARGEST_LOG_BYTES) return;
  await rename(`${log}.1`, `${log}.2`).catch(() => {});
  // Bounded at both ends, so that a process which prints without pause cannot keep the copy going.
  const range = { start: Math.max(0, size - 2 * LARGEST_LOG_BYTES), end: size + LARGEST_LOG_BYTES };
  try {
    await pipeline(createReadStream(log, range), createWriteStream(`${log}.1`, { mode: 0o600 }));
  } finally {
    // On a full disk the copy fails, and that is when emptying matters most.
    await truncate(log);
  }
}

/** The end of what a file has gained since `offset`. One that cannot be read has gained nothing. */
export function readFrom(file: string, offset: number): Chunk & { offset: number } {
  let descriptor: number | undefined;
  try {
    descriptor = openSync(file, 'r');
    const { size } = fstatSync(descriptor);
    // It may have been emptied since.
    const start = offset > size ? 0 : offset;
    const from = Math.max(start, size - LARGEST_CHUNK_BYTES);
    const buffer = Buffer.alloc(Math.max(0, size - from));
    const bytes = buffer.subarray(0, readSync(descriptor, buffer, 0, buffer.length, from));
    return { bytes, skippedBytes: from - start, offset: from + bytes.length };
  } catch {
    return { bytes: Buffer.alloc(0), skippedBytes: 0, offset };
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}
