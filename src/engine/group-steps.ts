import type { Holdup } from '../../lib/groups.js';
import { MusterError, messageOf } from '../base/errors.ts';
import { listSome } from '../base/suggest.ts';
import { drive } from '../membership/drive.ts';
import { readDeparture } from '../membership/feed.ts';
import { adoptMembers, type Place } from '../membership/operator.ts';
import type { Identity } from '../membership/records.ts';
import type { Roster } from '../membership/roster.ts';
import { steer } from '../membership/steering.ts';
import type { Service } from '../plan/model.ts';
import { type MemberRecord, memberKey } from '../planner/records.ts';
import type { RegroupWork } from '../planner/steps.ts';
import type { StepContext } from './context.ts';
import { identityOf, membersOf, observeGroup, prefixOf } from './groups.ts';

async function findPlace({ ledger, stores, world }: StepContext, { name, timeoutMs }: Service): Promise<Place> {
  return {
    name,
    clock: world.clock,
    timeoutMs,
    store: await stores.clusterStore(true),
    prefix: prefixOf(ledger, name),
  };
}

/** The members on these nodes. That they may get data is on record before they can, for the day that the store is lost. */
async function enlist({ ledger, journal }: StepContext, service: string, nodes: string[]): Promise<Identity[]> {
  const members = nodes.flatMap((node) => ledger.members.get(memberKey(service, node)) ?? []);
  const record = (member: MemberRecord) =>
    journal.commit(journal.set('members', memberKey(service, member.node), { ...member, data: 'group' }));
  await Promise.all(members.filter(({ data }) => data === 'none').map(record));
  return members.map((member) => identityOf(ledger, member));
}

export async function adopt(context: StepContext, service: Service, nodes: string[]): Promise<void> {
  const { ledger, stores, journal, signal } = context;
  const { name } = service;
  // First, so that if this is cut short its members are not taken for newcomers.
  await journal.commit(journal.set('groups', name, { isFounded: true }));
  await adoptMembers(await findPlace(context, service), await enlist(context, name, nodes), signal);
  context.observer.observed.groups.set(name, await observeGroup(ledger, stores, name));
}

export async function regroup(context: StepContext, work: RegroupWork): Promise<void> {
  const { ledger, stores, journal, signal, progress } = context;
  const { name } = work.service;
  const { clock } = context.world;
  const place = await findPlace(context, work.service);
  const identities = await enlist(context, name, work.joiners);
  const course = {
    ...work,
    isGentle: work.service.driver !== undefined,
    known: new Set(membersOf(ledger, name).map(({ id }) => id)),
  };
  await drive(
    { ...place, signal, onProgress: progress, waysOut: (...state) => waysOut(name, ...state) },
    async (roster) => {
      if (roster.change && !ledger.groups.get(name)?.isFounded) {
        await journal.commit(journal.set('groups', name, { isFounded: true }));
      }
      return steer(roster, { ...course, joiners: await notDeparted(place, roster, identities) }, clock.now());
    },
  );

  const seen = await observeGroup(ledger, stores, name);
  const failed = membersOf(ledger, name).filter(({ id }) => work.wanted.has(id) && seen.departed.get(id) === 'failed');
  if (failed.length > 0) {
    // Whoever marked it did not ask for a successor, and this run's review did not show one.
    const message = `marked failed, and removed from the group: ${listSome(failed.map(({ node }) => node))}`;
    throw new MusterError('failed', message, 'Take it out of the plan, or apply again to put a new member there.');
  }
  if (seen.error) throw seen.error;
  context.observer.observed.groups.set(name, seen);
}

async function notDeparted({ store, prefix }: Place, roster: Roster, members: Identity[]) {
  const isGone = async ({ id }: Identity) => !roster.snapshot.members.has(id) && readDeparture(store, prefix, id);
  const gone = await Promise.all(members.map(isGone));
  return members.filter((_, index) => !gone[index]);
}

function waysOut(service: string, holdup: Holdup | undefined, { change, isChanging }: Roster): string {
  const node = holdup?.node ?? 'NODE';
  const givingUp = `muster mark-failed ${service} ${node} gives the member up, with any data that only it has.`;
  if (holdup?.heartbeat === 'unreachable')
    return `"muster repair" starts its agent again. If it is dead for good,\n${givingUp}`;
  const mending = `Its log: muster logs ${service} --node ${node}\nThe members go on trying. Mend the hook`;
  // The next survivor would be handed the same hook.
  if (holdup?.hook === 'cleanup') return `${mending}.`;
  return `${mending}${isChanging && change?.mode === 'ordinary' ? ', or revert the plan' : ''}. Failing that,\n${givingUp}`;
}

/** Nothing is parsed, so that a group which cannot be read can still be destroyed. */
export async function clearKeys(context: StepContext, service: string): Promise<void> {
  const { ledger, stores } = context;
  try {
    const writes = [{ deletePrefix: prefixOf(ledger, service) }];
    // A teardown takes Muster's own etcd away, keys and all.
    const isDoomed = context.goal.isTeardown && context.plan.store.kind === 'consensus';
    if (stores.hasClusterStore && !isDoomed) await (await stores.clusterStore()).transact({ writes });
  } catch (error) {
    if (!context.goal.isTeardown) throw error;
    context.emit({ type: 'warning', message: `the keys of ${service} were left behind: ${messageOf(error)}` });
  }
}

export async function disband(context: StepContext, service: string): Promise<void> {
  const { journal } = context;
  await clearKeys(context, service);
  await journal.commit(journal.set('groups', service, undefined));
  context.observer.observed.groups.delete(service);
}
