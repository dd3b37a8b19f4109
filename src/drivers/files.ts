import { readFile, rename, writeFile } from 'node:fs/promises';
import { codeOf } from '../base/errors.ts';

/** Neither a reader nor a kill finds half of the text. */
export async function replaceFile(path: string, text: string): Promise<void> {
  await writeFile(`${path}.new`, text, { flush: true });
  await rename(`${path}.new`, path);
}

export async function readIfThere(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, 'utf8');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export async function readJson<T>(path: string): Promise<T | undefined> {
  const text = await readIfThere(path);
  return text === undefined ? undefined : JSON.parse(text);
}

/** A new name beside `path`, for data that is replaced. Nothing ever deletes it. */
export const asidePath = (path: string): string => `${path}.set-aside.${Date.now()}`;
