import { systemClock } from '../base/clock.ts';
import { digestBytes } from '../base/digest.ts';
import { isTransient, MusterError, messageOf, Unreachable } from '../base/errors.ts';
import { retry } from '../base/retry.ts';
import { bundleOf } from '../host/daemon.ts';
import type { Host } from '../host/interface.ts';
import type { Broker } from '../plan/model.ts';
import type { CourierRecord, NodeRecord } from '../planner/records.ts';
import { type Desk, enrolmentOf, type Opened, unlessFailed } from './desk.ts';
import type { Errand } from './interface.ts';
import { Management, objectsOf } from './management.ts';
import * as scripts from './scripts.ts';

/** How a courier is replaced by a newer one, or by one that calls another broker. */
export class Renewal {
  private readonly desk: Desk;

  constructor(desk: Desk) {
    this.desk = desk;
  }

  async renew(node: NodeRecord, broker: Broker, errand: Errand): Promise<Host> {
    const { signal } = errand;
    const [record, former] = [this.desk.recordOf(node) as CourierRecord, enrolmentOf(node).broker];
    const isMove = JSON.stringify(broker) !== JSON.stringify(former);
    if (isMove) {
      await new Management(broker, signal).check();
      await errand.remember({ courier: { ...record, other: broker } });
    }
    const leave = async (left: Broker, kept: Broker) => {
      if (isMove) await this.leave(node, left, kept, errand);
      if (isMove) await errand.remember({ courier: { ...record, other: undefined } });
    };
    // A run that was killed may have moved it already.
    const there = isMove ? await this.desk.open(node, broker, signal).catch(unlessFailed) : undefined;
    let opened = there ?? (await this.desk.open(node, former, signal));
    try {
      if (isMove) await new Management(broker, signal).provide(this.desk.nameOf(node), record.password);
      opened = await this.handOver(node, opened, broker, errand);
    } catch (error) {
      await opened.transport.close();
      signal.throwIfAborted();
      if (!there) await leave(broker, former);
      throw error;
    }
    await leave(former, broker).catch((error) => opened.transport.close().then(() => Promise.reject(error)));
    return this.desk.hostOf(node, opened);
  }

  /** Gives a session with the courier that is wanted, which may be the one that it was given. */
  private async handOver(node: NodeRecord, old: Opened, broker: Broker, { signal, progress }: Errand): Promise<Opened> {
    const login = this.desk.loginOf(node, broker);
    const isWanted = ({ greeting: { version, settings } }: Opened) =>
      version === bundleOf('courier').version && settings === digestBytes(scripts.settingsOf(login));
    const { folder } = old.greeting;
    if (isWanted(old)) {
      await old.transport.script(
        `[ ! -d ${scripts.oldFolder(folder)} ] || { ${scripts.confirmScript(folder)}; }`,
        signal,
      );
      return old;
    }
    progress('replacing its courier');
    await old.transport.script(scripts.handoverScript(this.desk.placeOf(node), old.greeting, login), signal);
    await old.transport.close();
    const awaited = (where: Broker, isIt: (opened: Opened) => boolean, timeoutMs: number, script: string) => {
      const attempt = async () => {
        const opened = await this.desk.open(node, where, signal);
        try {
          if (!isIt(opened)) throw new Unreachable('transient', 'the other courier answers');
          await opened.transport.script(script, signal);
          return opened;
        } catch (error) {
          await opened.transport.close();
          throw error;
        }
      };
      return retry(attempt, { clock: systemClock, signal, timeoutMs, when: isTransient });
    };
    return awaited(broker, isWanted, scripts.PROBATION_MS / 2, scripts.confirmScript(folder)).catch(async (error) => {
      signal.throwIfAborted();
      progress('waiting for its old courier');
      const isOld = (opened: Opened) => !isWanted(opened);
      await (await awaited(enrolmentOf(node).broker, isOld, 2 * scripts.PROBATION_MS, ':')).transport.close();
      throw new MusterError('failed', `the new courier did not take over: ${messageOf(error)}`, 'The old one is back.');
    });
  }

  /** Deletes what the node has at one address, and does not need at the other, which may be of the same broker. */
  private async leave(node: NodeRecord, left: Broker, kept: Broker, errand: Errand): Promise<void> {
    if (left.management === kept.management && left.vhost === kept.vhost) return;
    const name = this.desk.nameOf(node);
    const [from, to] = [new Management(left, errand.signal), new Management(kept, errand.signal)];
    const clear = async () => {
      const isOneBroker = (await from.passwordHash(name)) === (await to.passwordHash(name));
      if (isOneBroker && left.vhost === kept.vhost) return;
      await from.remove(objectsOf(name).filter(({ kind }) => !isOneBroker || kind !== 'user'));
    };
    await clear().catch(this.desk.warning(node, errand));
  }
}
