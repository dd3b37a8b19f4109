import { StringDecoder } from 'node:string_decoder';
import type { Redactor } from './redact.ts';

/** A piece of a growing file. */
export interface Chunk {
  bytes: Buffer;
  /** How much came between the last piece and this one, and was not read. */
  skippedBytes: number;
}

const LONGEST_LINE = 4096;
const LONGEST_PENDING = 256 * 1024;
const MOST_LINES_A_CHUNK = 5000;

/** Turns a program's output into redacted lines, in bounded memory. */
export class LineReader {
  private readonly redactor: Redactor;
  private readonly decoder = new StringDecoder();
  private pending = '';
  /** The start of this line was not seen, so it may hold the end of a secret that nothing would match. */
  private isCut = false;

  constructor(redactor: Redactor) {
    this.redactor = redactor;
  }

  read({ bytes, skippedBytes }: Chunk): string[] {
    const notes: string[] = [];
    if (skippedBytes > 0) {
      notes.push(`[${skippedBytes} bytes skipped]`);
      [this.pending, this.isCut] = ['', true];
    }
    const lines = (this.pending + this.decoder.write(bytes)).split('\n');
    this.pending = lines.pop() ?? '';
    if (this.isCut && lines.shift() !== undefined) this.isCut = false;
    if (!this.isCut && this.pending.length > LONGEST_PENDING) {
      lines.push(this.pending);
      this.isCut = true;
    }
    if (this.isCut) this.pending = '';
    if (lines.length > MOST_LINES_A_CHUNK) notes.push(`[${lines.length - MOST_LINES_A_CHUNK} lines skipped]`);
    return [...notes, ...lines.slice(-MOST_LINES_A_CHUNK).map((line) => this.clean(line))];
  }

  /** The last line, if it had no line end. */
  end(): string[] {
    const rest = this.pending;
    this.pending = '';
    return rest ? [this.clean(rest)] : [];
  }

  private clean(line: string): string {
    const text = this.redactor.text(line.replace(/\r$/, ''));
    return text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
  }
}
