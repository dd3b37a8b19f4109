import { rotate } from './logs.ts';
import type { Assignment, Request, Results } from './protocol.ts';
import { loadState, type Stored, saveState } from './state.ts';
import { Supervisor } from './supervisor.ts';

export const log = (message: string): void => console.log(`${new Date().toISOString()} ${message}`);

/** The members of one node, and the one handler of requests about them. */
export class Agent {
  private readonly version: string;
  private readonly members = new Map<string, Supervisor>();
  /** Changes to one member take turns. */
  private readonly turns = new Map<string, Promise<unknown>>();

  constructor(version: string) {
    this.version = version;
    // All are known before any starts, as starting one saves them all.
    for (const [service, stored] of loadState()) this.add(service, stored);
    for (const supervisor of this.members.values()) supervisor.start();
  }

  async handle(request: Request): Promise<Results[keyof Results]> {
    switch (request.type) {
      case 'status':
        return {
          pid: process.pid,
          version: this.version,
          processes: [...this.members].map(([service, supervisor]) => [service, supervisor.state]),
        };
      case 'assign':
        return this.inTurn(request.service, () =>
          this.change(request.service, request.assignment, request.stopTimeoutMs),
        );
      case 'unassign':
        return this.inTurn(request.service, () => this.change(request.service, undefined, request.stopTimeoutMs));
      default:
        throw new Error('this request is from a newer Muster');
    }
  }

  async rotateLogs(): Promise<void> {
    for (const file of ['agent.log', ...[...this.members.values()].map(({ stored }) => stored.assignment.log)]) {
      await rotate(file).catch((error) => log(`cannot rotate ${file}: ${error.message}`));
    }
  }

  /** The old assignment stays on disk until its process has ended, so a successor can still find that process. */
  private async change(service: string, assignment: Assignment | undefined, stopTimeoutMs: number): Promise<null> {
    const current = this.members.get(service);
    if (current?.state.pid && current.stored.assignment.version === assignment?.version) return null;
    await current?.stop(stopTimeoutMs);
    this.members.delete(service);
    const next = assignment && this.add(service, { assignment, restarts: 0 });
    log(`${service}: ${next ? 'assigned' : 'stopped'}`);
    next?.start();
    this.save();
    return null;
  }

  private add(service: string, stored: Stored): Supervisor {
    const supervisor = new Supervisor(
      stored,
      () => this.save(),
      (message) => log(`${service}: ${message}`),
    );
    this.members.set(service, supervisor);
    return supervisor;
  }

  private save(): void {
    saveState([...this.members].map(([service, { stored }]) => [service, stored]));
  }

  private inTurn<T>(service: string, change: () => Promise<T>): Promise<T> {
    const turn = (this.turns.get(service) ?? Promise.resolve()).then(change, change);
    this.turns.set(service, turn);
    return turn;
  }
}
