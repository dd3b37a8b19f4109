import { createInterface } from 'node:readline/promises';
import { stripVTControlCharacters, styleText } from 'node:util';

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

export async function ask(question: string, signal: AbortSignal): Promise<boolean> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const dismissed = new Promise<string>((resolve) => prompt.once('close', () => resolve('')));
  prompt.once('SIGINT', () => prompt.close());
  const answer = await Promise.race([prompt.question(`${question} [y/N] `, { signal }).catch(() => ''), dismissed]);
  prompt.close();
  return /^y(es)?$/i.test(answer.trim());
}
