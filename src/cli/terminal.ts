import { createInterface } from 'node:readline/promises';
import { stripVTControlCharacters, styleText } from 'node:util';
import { MusterError } from '../base/errors.ts';

export const print = (text: string): void => void process.stdout.write(`${text}\n`);

export const printError = (text: string): void => void process.stderr.write(`${text}\n`);

export const printJson = (value: unknown): void => print(JSON.stringify(value, null, 2));

export const isTerminal = (): boolean => process.stdout.isTTY === true && process.env.TERM !== 'dumb';

export function paint(style: Parameters<typeof styleText>[0], text: string): string {
  return isTerminal() && process.stdout.hasColors() ? styleText(style, text) : text;
}

/** What programs print stays text: it cannot move the cursor or retitle the window. */
export const plain = (text: string): string => stripVTControlCharacters(text).replace(/[^\P{Cc}\n\t]/gu, '');

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

/** Rows with their columns aligned. */
export function table(rows: string[][]): string {
  const widthOf = (cell: string) => (cell.includes('\x1b') ? stripVTControlCharacters(cell) : cell).length;
  const widths: number[] = [];
  for (const row of rows)
    for (const [index, cell] of row.entries()) widths[index] = Math.max(widths[index] ?? 0, widthOf(cell));
  const pad = (cell: string, index: number) => cell + ' '.repeat((widths[index] ?? 0) - widthOf(cell));
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}

/** Asks a question. With no terminal it refuses, in a sentence that starts with `need`. */
export async function consent(question: string, need: string, signal: AbortSignal): Promise<boolean> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new MusterError('refused', `${need} consent, and there is no terminal to ask on`, 'Add --yes.');
  }
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const dismissed = new Promise<string>((resolve) => prompt.once('close', () => resolve('')));
  prompt.once('SIGINT', () => prompt.close());
  const answer = await Promise.race([prompt.question(`${question} [y/N] `, { signal }).catch(() => ''), dismissed]);
  prompt.close();
  return /^y(es)?$/i.test(answer.trim());
}
