import { setTimeout as delay } from 'node:timers/promises';

const TIMEOUT_MS = 60_000;
const POLL_MS = 10;

export async function until(awaited, condition) {
  const deadline = performance.now() + TIMEOUT_MS;
  while (!condition()) {
    if (performance.now() > deadline) throw new Error(`waited ${TIMEOUT_MS} ms for ${awaited}`);
    await delay(POLL_MS);
  }
}
