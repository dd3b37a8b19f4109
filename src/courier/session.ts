import { connect } from 'node:net';
import { type Duplex, PassThrough } from 'node:stream';
import { splitEndpoint } from '../base/endpoint.ts';
import { messageOf } from '../base/errors.ts';
import type { Job, Transport } from '../transports/interface.ts';
import { Pipe } from './pipe.ts';
import type { Answer, Call, PipeEnd, Result, Task } from './protocol.ts';

type Outcome = [Result, Buffer?];

interface Entry {
  parts: Buffer[];
  /** One for each delivery that waits for the outcome. */
  acknowledgements: (() => void)[];
  isBegun?: boolean;
  isCancelled?: boolean;
  job?: Job;
  outcome?: Outcome;
}

/** What one run of Muster has open on this machine: a shell, the tasks that it was given, and pipes. */
export class Session {
  private readonly shell: Transport;
  private readonly send: (answer: Answer, body?: Buffer) => void;
  /** Null once the sender has the result. */
  private readonly tasks = new Map<number, Entry | null>();
  private readonly pipes = new Map<number, Pipe>();

  constructor(shell: Transport, send: Session['send']) {
    this.shell = shell;
    this.send = send;
  }

  get isOpen(): boolean {
    return this.shell.isOpen;
  }

  /** A task is acknowledged once it has run. If it comes again, it is answered and not run. */
  take(task: Task, body: Buffer, acknowledge: () => void): void {
    for (const id of task.heard) this.tasks.set(id, null);
    const entry = this.entryOf(task.id);
    if (!entry) return void acknowledge();
    entry.acknowledgements.push(acknowledge);
    if (entry.outcome) return void this.finish(entry, entry.outcome);
    entry.parts[task.part] = body;
    if (entry.isBegun || entry.parts.filter(Boolean).length < task.parts) return;
    entry.isBegun = true;
    void this.run(task, entry)
      .catch((error): Outcome => [{ type: 'result', id: task.id, error: messageOf(error) }])
      .then((outcome) => this.finish(entry, outcome));
  }

  hear(call: Call, body: Buffer): void {
    if (call.type === 'resume') this.cutPipes();
    else if (call.type === 'pipe') this.lay(call.id, call.to);
    else if (call.type === 'cancel') {
      // It may overtake its task.
      const entry = this.entryOf(call.id);
      if (entry) entry.isCancelled = true;
      entry?.job?.stop();
    } else if (call.type === 'data' || call.type === 'taken' || call.type === 'end' || call.type === 'closed')
      this.pipes.get(call.id)?.hear(call, body);
  }

  /** Bytes that were on their way when the broker was lost cannot be sent again. */
  cutPipes(): void {
    for (const pipe of this.pipes.values()) pipe.destroy(new Error('the broker was lost'));
  }

  /** Its jobs are stopped. */
  close(): Promise<void> {
    this.cutPipes();
    for (const entry of this.tasks.values()) if (entry && !entry.isBegun) this.acknowledge(entry);
    return this.shell.close();
  }

  private entryOf(id: number): Entry | null {
    if (!this.tasks.has(id)) this.tasks.set(id, { parts: [], acknowledgements: [] });
    return this.tasks.get(id) ?? null;
  }

  private async run({ type, id }: Task, entry: Entry): Promise<Outcome> {
    const text = Buffer.concat(entry.parts).toString();
    if (entry.isCancelled) return [{ type: 'result', id, code: 143 }];
    if (type === 'script') return [{ type: 'result', id }, await this.shell.script(text)];
    entry.job = this.shell.job(text);
    return [{ type: 'result', id, code: await entry.job.ended }];
  }

  private finish(entry: Entry, outcome: Outcome): void {
    Object.assign(entry, { outcome, parts: [] });
    // A shell that has died says nothing of how the task went.
    if (this.isOpen) this.send(...outcome);
    else this.send({ type: 'lost' });
    this.acknowledge(entry);
  }

  private acknowledge({ acknowledgements }: Entry): void {
    for (const acknowledge of acknowledgements.splice(0)) acknowledge();
  }

  private lay(id: number, to: PipeEnd): void {
    const pipe = new Pipe((note, body) => this.send({ ...note, id }, body));
    this.pipes.set(id, pipe);
    pipe.once('close', () => this.pipes.delete(id));
    try {
      if (to.kind === 'upload') this.receive(pipe, to.path);
      else this.join(pipe, this.reach(to));
    } catch (error) {
      pipe.destroy(error as Error);
    }
  }

  private reach(to: Exclude<PipeEnd, { kind: 'upload' }>): Duplex {
    if (to.kind === 'relay') return this.shell.relay(to.command);
    if (to.kind === 'dial') return this.shell.dial(to.socket, []);
    return connect({ ...splitEndpoint(to.endpoint), noDelay: true });
  }

  private join(pipe: Pipe, far: Duplex): void {
    far.on('error', (error) => pipe.destroy(error)).once('close', () => pipe.end(() => pipe.destroy()));
    pipe.once('close', () => far.destroy());
    pipe.pipe(far).pipe(pipe);
  }

  /** The pipe's own end tells the sender that the file is whole. */
  private receive(pipe: Pipe, path: string): void {
    const content = pipe.pipe(new PassThrough()).on('error', () => {});
    pipe.once('error', (error) => content.destroy(error));
    this.shell
      .upload(path, () => content)
      .then(
        () => pipe.end(),
        (error) => pipe.destroy(error),
      );
  }
}
