import type { History, Json, LogLine, StepHistory } from '../../lib/index.js';
import { MusterError } from '../base/errors.ts';
import { Redactor } from '../base/redact.ts';
import type { KeyPair } from '../certificates/interface.ts';
import type { Plan } from '../plan/model.ts';
import type {
  CredentialRecord,
  GroupRecord,
  MemberRecord,
  NodeRecord,
  OnceRecord,
  Records,
  SetRecord,
} from '../planner/records.ts';
import type { Store } from '../store/interface.ts';

/** The version of the keys below and of the records in them. */
export const LEDGER_FORMAT = 1;

/** Each ledger in a store has its name as a key under this prefix. */
export const LEDGER_INDEX = 'muster-ledgers/';

/** Where the steps of one run are, by the revision at which it took the lock. */
export const stepsPrefix = (revision: number): string => `history/steps/${String(revision).padStart(12, '0')}-`;

/** The plan file that a deployment was applied from. */
export interface Origin {
  path: string;
  /** Its path within a git work tree, which is the same in every clone. */
  tracked?: string;
  /** Digests of its text, and of that along with all that it copies. */
  text: string;
  content: string;
  /** What `--var` and `--var-file` gave. */
  overrides: Record<string, Json>;
}

export interface DeploymentRecord {
  /** New each time that the name is applied afresh. */
  id: string;
  state: 'applying' | 'applied' | 'destroying' | 'destroyed';
  origin: Origin;
  /** The digest of the applied plan, which is one of the blobs. */
  plan?: string;
  blobs: string[];
  /** Where its local nodes and SQLite cluster store are, if the ledger has been moved away from them. */
  folder?: string;
  updated: string;
}

/** This copy of the ledger is not to be used: it is incomplete, or another has taken its place. */
export interface TransferRecord {
  state: 'importing' | 'moved';
  time: string;
}

/** The tables that make up a deployment's present state, under `state/TABLE/KEY`. */
export interface Tables {
  /** The one key of each of these is the empty one. */
  deployment: DeploymentRecord;
  transfer: TransferRecord;
  authority: KeyPair;
  nodes: NodeRecord;
  members: MemberRecord;
  once: OnceRecord;
  groups: GroupRecord;
  sets: SetRecord;
  credentials: CredentialRecord;
  revocations: number;
  /** Every secret that a member has been given, by digest: an old one may still be in a log. */
  secrets: string;
}

/** What is known of one deployment. Opening it takes no lock and writes nothing. */
export class Ledger implements Records {
  readonly name: string;
  readonly store: Store;
  readonly prefix: string;
  readonly redactor = new Redactor();
  readonly tables: { [T in keyof Tables]: Map<string, Tables[T]> } = {
    deployment: new Map(),
    transfer: new Map(),
    authority: new Map(),
    nodes: new Map(),
    members: new Map(),
    once: new Map(),
    groups: new Map(),
    sets: new Map(),
    credentials: new Map(),
    revocations: new Map(),
    secrets: new Map(),
  };
  readonly nodes: Records['nodes'] = this.tables.nodes;
  readonly members: Records['members'] = this.tables.members;
  readonly once: Records['once'] = this.tables.once;
  readonly groups: Records['groups'] = this.tables.groups;
  readonly sets: Records['sets'] = this.tables.sets;
  readonly credentials: Records['credentials'] = this.tables.credentials;
  readonly revocations: Records['revocations'] = this.tables.revocations;
  private readonly blobs = new Map<string, Promise<Buffer>>();
  private applied: { digest: string; plan: Promise<Plan> } | undefined;

  private constructor(store: Store, name: string) {
    this.store = store;
    this.name = name;
    this.prefix = `muster/${name}/`;
  }

  static async open(store: Store, name: string): Promise<Ledger> {
    const ledger = new Ledger(store, name);
    await ledger.reload();
    return ledger;
  }

  async reload(): Promise<void> {
    const format = Number((await this.store.get(`${this.prefix}format`))?.value ?? LEDGER_FORMAT);
    if (!(format <= LEDGER_FORMAT)) {
      const message = `the ledger of "${this.name}" has format ${format}, and this Muster reads up to ${LEDGER_FORMAT}`;
      throw new MusterError('failed', message, 'It was written by a newer Muster. Upgrade this one.');
    }
    const start = `${this.prefix}state/`;
    const entries = await this.store.list(start);
    for (const table of Object.values(this.tables)) table.clear();
    for (const { key, value } of entries) {
      const [table, ...rest] = key.slice(start.length).split('/');
      const records: Map<string, unknown> = this.tables[table as keyof Tables];
      records.set(rest.join('/'), JSON.parse(value));
    }
    this.redactor.add(this.tables.secrets.values());
  }

  /** Also one that was destroyed. */
  get record(): DeploymentRecord | undefined {
    return this.tables.deployment.get('');
  }

  /** The deployment, unless there is none or it was destroyed. */
  get live(): DeploymentRecord | undefined {
    return this.record?.state === 'destroyed' ? undefined : this.record;
  }

  get authority(): KeyPair | undefined {
    return this.tables.authority.get('');
  }

  get transfer(): TransferRecord | undefined {
    return this.tables.transfer.get('');
  }

  checkUsable(): void {
    const { state, time } = this.transfer ?? {};
    if (state === 'importing') {
      throw new MusterError(
        'refused',
        `the import of "${this.name}" did not finish`,
        'Run "muster state import" again.',
      );
    }
    if (!state) return;
    const hint = 'Name its new place with --state. To bring it back, use "muster state import".';
    throw new MusterError('refused', `the ledger of "${this.name}" was moved away at ${time}`, hint);
  }

  async appliedPlan(): Promise<Plan> {
    const digest = this.live?.plan;
    if (digest && this.applied?.digest !== digest)
      this.applied = { digest, plan: this.blob(digest).then((text) => JSON.parse(text.toString())) };
    if (digest && this.applied) return this.applied.plan;
    const message = this.record ? `"${this.name}" has been destroyed` : `"${this.name}" has not been applied`;
    throw new MusterError(
      'failed',
      message,
      '"muster apply" makes it, and "muster list" shows the deployments that are kept here.',
    );
  }

  blob(digest: string): Promise<Buffer> {
    const read = async () => {
      const parts = await this.store.list(`${this.prefix}blobs/${digest}/`);
      if (parts.length === 0)
        throw new MusterError('failed', 'the applied plan changed while it was read', 'Try again.');
      return Buffer.concat(parts.map(({ value }) => Buffer.from(value, 'base64')));
    };
    const blob = this.blobs.get(digest) ?? read();
    this.blobs.set(digest, blob);
    return blob;
  }

  /** `fresh` are failovers that it has yet to record. */
  async history(fresh: StepHistory[] = []): Promise<History> {
    const machines = await this.values<History['machines'][number]>('history/machines/');
    machines.sort((a, b) => a.launched.localeCompare(b.launched) || a.name.localeCompare(b.name));
    const steps = await this.values<StepHistory>('history/steps/');
    // The steps keep their order, which their clocks may not agree with.
    for (const failover of [...(await this.values<StepHistory>('history/failovers/')), ...fresh]) {
      steps.splice(steps.findLastIndex(({ started }) => started <= failover.started) + 1, 0, failover);
    }
    return { machines, steps };
  }

  stepsOfRun(revision: number): Promise<StepHistory[]> {
    return this.values(stepsPrefix(revision));
  }

  /** The last output of members' programs, a list for each member. */
  logs(service?: string): Promise<StoredLog[]> {
    return this.values(service ? `logs/${service}/` : 'logs/');
  }

  private async values<T>(prefix: string): Promise<T[]> {
    return (await this.store.list(this.prefix + prefix)).map(({ value }) => JSON.parse(value));
  }
}

export interface StoredLog extends Pick<LogLine, 'service' | 'node'> {
  /** How many lines there have ever been. */
  count: number;
  lines: [program: string, line: string][];
}
