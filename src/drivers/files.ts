import { readFileSync } from 'node:fs';
import { codeOf } from '../base/errors.ts';

export function readIfThere(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export function readJson<T>(path: string): T | undefined {
  const text = readIfThere(path);
  return text === undefined ? undefined : JSON.parse(text);
}

/** A new name beside `path`, for data that is replaced. Nothing ever deletes it. */
export const asidePath = (path: string): string => `${path}.set-aside.${Date.now()}`;
