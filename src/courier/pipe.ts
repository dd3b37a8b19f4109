import { Duplex } from 'node:stream';
import { MusterError } from '../base/errors.ts';
import { inParts, LARGEST_BODY_BYTES, type PipeNote } from './protocol.ts';

type Done = (error?: Error | null) => void;

/** One end of a stream of bytes through the broker. A part is sent once the last is taken, so the broker holds one at most. */
export class Pipe extends Duplex {
  private readonly send: (note: PipeNote, body?: Buffer) => void;
  private onTaken: (() => void) | undefined;
  private owesReceipt = false;
  private isClosedThere = false;

  constructor(send: Pipe['send']) {
    super({ highWaterMark: LARGEST_BODY_BYTES });
    this.send = send;
    // It may break before its user has begun to listen, who then finds it destroyed.
    this.on('error', () => {});
  }

  hear(note: PipeNote, body: Buffer): void {
    if (note.type === 'taken') this.onTaken?.();
    else if (note.type === 'end') this.push(null);
    else if (note.type === 'data') {
      this.owesReceipt = true;
      if (this.push(body)) this._read();
    } else if (note.type === 'closed') {
      this.isClosedThere = true;
      if (note.error !== undefined) this.destroy(new MusterError('failed', note.error));
      else if (this.readableEnded) this.destroy();
      else this.once('end', () => this.destroy()).push(null);
    }
  }

  override _read(): void {
    if (this.owesReceipt) this.send({ type: 'taken' });
    this.owesReceipt = false;
  }

  override _writev(chunks: { chunk: Buffer }[], done: Done): void {
    const parts = inParts(Buffer.concat(chunks.map(({ chunk }) => chunk)));
    const sendNext = () => {
      const part = parts.shift();
      this.onTaken = part && sendNext;
      if (part) this.send({ type: 'data' }, part);
      else done();
    };
    sendNext();
  }

  override _final(done: Done): void {
    this.send({ type: 'end' });
    done();
  }

  override _destroy(error: Error | null, done: Done): void {
    const isWhole = this.writableFinished && !error;
    if (!this.isClosedThere)
      this.send({ type: 'closed', error: isWhole ? undefined : (error?.message ?? 'it was cut') });
    done(error);
  }
}
