import type { Holdup } from '../../lib/groups.js';
import { MusterError, messageOf } from '../base/errors.ts';
import { listSome } from '../base/suggest.ts';
import { drive } from '../membership/drive.ts';
import { readDeparture } from '../membership/feed.ts';
import { adoptMembers, type Place } from '../membership/operator.ts';
import type { Identity } from '../membership/records.ts';
import { isLive, type Roster } from '../membership/roster.ts';
import { steer } from '../membership/steering.ts';
import type { Service } from '../plan/model.ts';
import type { GroupObservation } from '../planner/observed.ts';
import { type MemberRecord, memberKey } from '../planner/records.ts';
import type { RegroupWork } from '../planner/steps.ts';
import type { StepContext } from './context.ts';
import { identityOf, membersOf, observeGroup, prefixOf } from './groups.ts';

async function placeOf({ ledger, fleet, world }: StepContext, { name, timeoutMs }: Service): Promise<Place> {
  return { name, clock: world.clock, timeoutMs, store: await fleet.clusterStore(true), prefix: prefixOf(ledger, name) };
}

const identitiesOn = ({ ledger }: StepContext, service: string, nodes: string[]): Identity[] =>
  nodes.flatMap((node) => ledger.members.get(memberKey(service, node)) ?? []).map((each) => identityOf(ledger, each));

/** Records who has joined, for the day that the store is lost. */
async function recordJoined({ ledger, journal }: StepContext, service: string, { roster }: GroupObservation) {
  const seated = new Set(roster?.seats.filter(isLive).map(({ id }) => id));
  const joined = membersOf(ledger, service).filter(({ id, isFresh }) => isFresh && seated.has(id));
  const record = (member: MemberRecord) =>
    journal.set('members', memberKey(service, member.node), { ...member, isFresh: false });
  await Promise.all(joined.map((member) => journal.commit(record(member))));
}

export async function adopt(context: StepContext, service: Service, nodes: string[]): Promise<void> {
  const { ledger, fleet, journal, signal } = context;
  const { name } = service;
  if (!ledger.groups.has(name)) await journal.commit(journal.set('groups', name, { isFounded: false }));
  await adoptMembers(await placeOf(context, service), identitiesOn(context, name, nodes), signal);
  await journal.commit(journal.set('groups', name, { isFounded: true }));
  context.observer.observed.groups.set(name, await observeGroup(ledger, fleet, name));
}

export async function regroup(context: StepContext, work: RegroupWork): Promise<void> {
  const { ledger, fleet, journal, signal, progress } = context;
  const { name } = work.service;
  const { clock } = context.world;
  const place = await placeOf(context, work.service);
  const identities = identitiesOn(context, name, work.joiners);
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

  const seen = await observeGroup(ledger, fleet, name);
  await recordJoined(context, name, seen);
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
export async function disband(context: StepContext, service: string): Promise<void> {
  const { ledger, fleet, journal } = context;
  try {
    const writes = [{ deletePrefix: prefixOf(ledger, service) }];
    if (fleet.hasClusterStore) await (await fleet.clusterStore()).transact({ writes });
  } catch (error) {
    if (!context.goal.isTeardown) throw error;
    context.emit({ type: 'warning', message: `the keys of ${service} were left behind: ${messageOf(error)}` });
  }
  await journal.commit(journal.set('groups', service, undefined));
  context.observer.observed.groups.delete(service);
}
