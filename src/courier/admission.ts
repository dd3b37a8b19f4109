import { randomBytes } from 'node:crypto';
import { rmSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { formatDuration, systemClock } from '../base/clock.ts';
import { isTransient, MusterError, messageOf, Unreachable } from '../base/errors.ts';
import { retry } from '../base/retry.ts';
import { within } from '../base/within.ts';
import { writeWhole } from '../base/write-whole.ts';
import type { Host } from '../host/interface.ts';
import type { Broker } from '../plan/model.ts';
import type { CourierRecord, NodeRecord } from '../planner/records.ts';
import type { Login as SshLogin, SshMachine } from '../providers/ssh/login.ts';
import { type Desk, enrolmentOf, unlessFailed } from './desk.ts';
import type { Errand } from './interface.ts';
import { Line, type Listener } from './line.ts';
import { Management, ticketObjectsOf } from './management.ts';
import { inParts, ticketOf } from './protocol.ts';
import * as scripts from './scripts.ts';

const PARCEL_MS = 300_000;

const newPassword = () => randomBytes(24).toString('hex');

/** How a machine gets its courier. What it is to have in the broker is on record before the broker hears of it. */
export class Admission {
  private readonly desk: Desk;
  private readonly binaries = new Map<string, Promise<Buffer[]>>();

  constructor(desk: Desk) {
    this.desk = desk;
  }

  async invite(node: NodeRecord, errand: Errand, isSent = false): Promise<string> {
    const { state, expiresMs = 0 } = this.desk.recordOf(node) ?? {};
    const isLive = state === 'enrolled' || (state === 'invited' && (isSent || expiresMs > systemClock.now()));
    // The script may have been run while no Muster was waiting.
    if (!isLive && !(state === 'invited' && (await this.answers(node, errand.signal)))) await this.offer(node, errand);
    const { deployment } = this.desk.context;
    return scripts.installScript({
      folder: `${(node.spec.machine as SshMachine).workDir}/${deployment.name}/.courier-${node.spec.name}-${deployment.id.slice(0, 8)}`,
      ...this.desk.placeOf(node),
      broker: enrolmentOf(node).broker,
      ticket: { name: ticketOf(this.desk.nameOf(node)), password: this.desk.recordOf(node)?.ticket ?? '' },
      needsRoot: (node.spec.machine as SshMachine).become,
      bringsNode: (node.spec.access as SshLogin).nodeBinary !== undefined,
    });
  }

  async receive(node: NodeRecord, errand: Errand): Promise<Host> {
    const { signal } = errand;
    const record = this.desk.recordOf(node) as CourierRecord;
    const { state, password, expiresMs = 0 } = record;
    if (state === 'enrolled') return this.desk.connect(node, signal);
    const { broker, method, timeoutMs } = enrolmentOf(node);
    const { name } = node.spec;
    errand.progress('waiting for its install script to be run');
    const options = { clock: systemClock, signal, timeoutMs: expiresMs - systemClock.now(), when: isTransient };
    const opened = await retry(() => this.desk.open(node, broker, signal), options).catch((error) =>
      isTransient(error) ? undefined : Promise.reject(error),
    );
    try {
      await new Management(broker, signal).remove(ticketObjectsOf(this.desk.nameOf(node)));
      rmSync(this.desk.fileOf(node), { force: true });
      if (opened) await errand.remember({ courier: { state: 'enrolled', password } });
      else await errand.remember({ courier: { ...record, expiresMs: 0 } });
    } catch (error) {
      await opened?.transport.close();
      throw error;
    }
    if (opened) return this.desk.hostOf(node, opened);
    const hint =
      method === 'init_script' && node.state === 'launching'
        ? `Its /var/log/cloud-init-output.log may say why. "muster replace ${name}" makes another machine.`
        : 'The next run prints a new one. "install_timeout" gives more time.';
    throw new MusterError(
      'failed',
      `${name} has not called in ${formatDuration(timeoutMs)}, and its script has expired`,
      hint,
    );
  }

  async enrol(node: NodeRecord, errand: Errand): Promise<Host> {
    if (await this.isSpent(node, errand.signal))
      await errand.remember({ courier: { ...(this.desk.recordOf(node) as CourierRecord), expiresMs: 0 } });
    const script = await this.invite(node, errand);
    const { state, expiresMs = 0 } = this.desk.recordOf(node) ?? {};
    if (state === 'invited' && expiresMs > systemClock.now()) {
      writeWhole(this.desk.fileOf(node), script);
      errand.announce({ script, file: this.desk.fileOf(node), expires: new Date(expiresMs).toISOString() });
    }
    return this.receive(node, errand);
  }

  /** Lays the installer on a queue, from which the broker drops it when its time is up. */
  private async offer(node: NodeRecord, { signal, remember, progress }: Errand): Promise<void> {
    const [{ broker, method, timeoutMs }, name] = [enrolmentOf(node), this.desk.nameOf(node)];
    const { nodeBinary } = node.spec.access as SshLogin;
    const management = new Management(broker, signal);
    progress('making its user and queues');
    await management.check();
    await this.lay(broker, '', [], 0, signal);
    // A cloud takes a launch that is asked for again only with the same user data.
    const kept = method === 'init_script' ? this.desk.recordOf(node)?.ticket : undefined;
    const record = { state: 'invited', password: newPassword(), ticket: kept ?? newPassword() } as const;
    await remember({ courier: record });
    await management.provide(name, record.password);
    await management.provideTicket(name, record.ticket);
    const parts = nodeBinary ? await this.partsOf(nodeBinary) : [];
    const installer = scripts.installerOf(this.desk.placeOf(node), this.desk.loginOf(node, broker), parts.length);
    const expiresMs = systemClock.now() + timeoutMs;
    await this.lay(broker, ticketOf(name), [Buffer.from(installer), ...parts], timeoutMs, signal);
    await remember({ courier: { ...record, expiresMs, messages: 1 + parts.length } });
  }

  /** With no messages, it shows that the broker takes AMQP connections. */
  private async lay(broker: Broker, queue: string, messages: Buffer[], expiration: number, signal: AbortSignal) {
    let confirmed: Promise<void> | undefined;
    const line = new Line(broker, {
      async setUp(channel) {
        if (confirmed) return;
        for (const body of messages) channel.sendToQueue(queue, body, { persistent: true, expiration });
        confirmed = channel.waitForConfirms().catch((error) => {
          throw new Unreachable('permanent', `the broker did not take the installer: ${messageOf(error)}`);
        });
        confirmed.catch(() => {});
      },
    });
    await line.open({ signal });
    await within(confirmed as Promise<void>, PARCEL_MS, 'the broker', signal).finally(() => line.close());
  }

  /** Whether its script has taken the installer, which may then have failed. */
  private async isSpent(node: NodeRecord, signal: AbortSignal): Promise<boolean> {
    const { state, expiresMs = 0, messages } = this.desk.recordOf(node) ?? {};
    if (state !== 'invited' || expiresMs <= systemClock.now()) return false;
    let left: number | undefined;
    const setUp: Listener['setUp'] = async (channel) => {
      left = (await channel.checkQueue(ticketOf(this.desk.nameOf(node)))).messageCount;
    };
    const line = new Line(enrolmentOf(node).broker, { setUp });
    await line.open({ signal }).catch(unlessFailed);
    await line.close();
    return left !== messages;
  }

  private partsOf(binary: string): Promise<Buffer[]> {
    const pack = async () => inParts(await promisify(gzip)(await readFile(binary), { level: 1 }));
    const parts = this.binaries.get(binary) ?? pack();
    this.binaries.set(binary, parts);
    return parts;
  }

  private async answers(node: NodeRecord, signal: AbortSignal): Promise<boolean> {
    const opened = await this.desk.open(node, enrolmentOf(node).broker, signal).catch(unlessFailed);
    await opened?.transport.close();
    return opened !== undefined;
  }
}
