import { closeSync, openSync } from 'node:fs';
import { connect } from 'node:net';
import { Console } from './console.ts';

export const SOCKET = 'console.sock';

/** A line to the local server. It connects whenever it has to. */
export class Control {
  private readonly folder: string;
  private console: Console | undefined;

  constructor(folder: string) {
    this.folder = folder;
  }

  async run<T>(lua: string, input: unknown, signal: AbortSignal): Promise<T> {
    if (!this.console || this.console.isClosed) this.console = this.open();
    return this.console.run(lua, input, signal);
  }

  /** For a function of the module `muster`. */
  call<T>(name: string, input: unknown, signal: AbortSignal): Promise<T> {
    return this.run("local call = ... return require('muster')[call.name](call.input)", { name, input }, signal);
  }

  close(): void {
    this.console?.close();
  }

  /** The folder's own path may be longer than a socket's can be. */
  private open(): Console {
    const folder = openSync(this.folder, 'r');
    return new Console(connect(`/proc/self/fd/${folder}/${SOCKET}`).once('close', () => closeSync(folder)));
  }
}
