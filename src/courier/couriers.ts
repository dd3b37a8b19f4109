import { rmSync } from 'node:fs';
import { groupBy } from '../base/group.ts';
import { type Broker, brokerOf, type NodeSpec } from '../plan/model.ts';
import { courierOf, type NodeRecord } from '../planner/records.ts';
import type { Asset } from '../providers/interface.ts';
import { Admission } from './admission.ts';
import { Desk, enrolmentOf, unlessFailed } from './desk.ts';
import type { Couriers, Errand } from './interface.ts';
import { type BrokerObject, Management, objectsOf, ticketObjectsOf } from './management.ts';
import { ownerOf } from './protocol.ts';
import { Renewal } from './renewal.ts';
import * as scripts from './scripts.ts';

const asAssets = (objects: BrokerObject[]) => objects.map(({ kind, name }) => ({ kind, id: name }));

/** Couriers on RabbitMQ. */
export class RabbitCouriers implements Couriers {
  private readonly desk: Desk;
  private readonly admission: Admission;

  constructor(context: Desk['context']) {
    this.desk = new Desk(context);
    this.admission = new Admission(this.desk);
  }

  invite: Couriers['invite'] = (...given) => this.admission.invite(...given);
  receive: Couriers['receive'] = (...given) => this.admission.receive(...given);
  enrol: Couriers['enrol'] = (...given) => this.admission.enrol(...given);
  connect: Couriers['connect'] = (...given) => this.desk.connect(...given);
  renew: Couriers['renew'] = (...given) => new Renewal(this.desk).renew(...given);

  async restore(node: NodeRecord, signal: AbortSignal): Promise<void> {
    const { state, password = '' } = this.desk.recordOf(node) ?? {};
    if (state === 'enrolled')
      await new Management(enrolmentOf(node).broker, signal).provide(this.desk.nameOf(node), password);
  }

  async dismiss(node: NodeRecord, errand: Errand, isLost: boolean): Promise<boolean> {
    const [{ signal }, record, { broker }] = [errand, this.desk.recordOf(node), enrolmentOf(node)];
    if (!record) return true;
    const management = new Management(broker, signal);
    await management.check();
    const opened = isLost ? undefined : await this.desk.open(node, broker, signal).catch(unlessFailed);
    try {
      // From here on, silence is what is to be expected.
      await errand.remember({ courier: { ...record, state: 'dismissing' } });
      await opened?.transport.script(scripts.uninstallScript(this.desk.placeOf(node), opened.greeting.folder), signal);
      await opened?.transport.retire(signal);
    } finally {
      await opened?.transport.close();
    }
    const objects = [...ticketObjectsOf(this.desk.nameOf(node)), ...objectsOf(this.desk.nameOf(node))];
    await management.remove(objects);
    if (record.other) await new Management(record.other, signal).remove(objects).catch(this.desk.warning(node, errand));
    rmSync(this.desk.fileOf(node), { force: true });
    await errand.remember({ courier: null });
    return isLost || opened !== undefined || record.state !== 'enrolled';
  }

  async inventory(specs: NodeSpec[], signal: AbortSignal): Promise<Asset[]> {
    const brokers = groupBy(
      specs.flatMap((spec) => brokerOf(spec) ?? []),
      ({ management, vhost }) => `${management} ${vhost}`,
    );
    const list = async ([broker]: Broker[]) => {
      const management = new Management(broker as Broker, signal);
      return (await management.list()).flatMap((object): Asset[] => {
        const owner = ownerOf(object.name);
        if (owner?.deployment !== this.desk.context.deployment.name) return [];
        return [{ kind: object.kind, id: object.name, ...owner, discard: () => management.remove([object]) }];
      });
    };
    const assets = (await Promise.all([...brokers.values()].map(list))).flat();
    // Two addresses may be of one broker.
    return [...new Map(assets.map((asset) => [`${asset.kind} ${asset.id}`, asset])).values()];
  }

  holdings(node: NodeRecord) {
    const [name, state] = [this.desk.nameOf(node), courierOf(node)?.state];
    const lasting = asAssets(objectsOf(name));
    if (state === 'enrolled') return { needed: lasting, allowed: lasting };
    return { needed: [], allowed: state ? [...lasting, ...asAssets(ticketObjectsOf(name))] : [] };
  }
}
