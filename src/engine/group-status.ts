// What peer groups add to `status`.

import type { MemberState, MemberStatus, ServiceStatus } from '../../lib/index.js';
import { isSilent, seatOf } from '../membership/roster.ts';
import { isSettled } from '../membership/steering.ts';
import { E, hasYetToJoin } from '../membership/table.ts';
import { holdupsOf, reportedHoldup } from '../membership/view.ts';
import { isPeerGroup } from '../plan/model.ts';
import { lostGroup } from '../planner/groups.ts';
import { agentOf } from '../planner/observed.ts';
import type { MemberRecord } from '../planner/records.ts';
import type { Situation } from '../planner/steps.ts';
import { membersOf } from './groups.ts';

export type Condition = [state: MemberStatus['state'], detail?: string];

const peerOf = ({ observed }: Situation, { service, node }: MemberRecord) =>
  agentOf(observed.nodes.get(node))?.peers.get(service);

export function groupStatus(situation: Situation, service: string): Pick<ServiceStatus, 'group'> {
  const { plan, records, observed } = situation;
  const { peering } = plan.services.find(({ name }) => name === service) ?? membersOf(records, service)[0]?.setup ?? {};
  if (!peering) return {};
  const members = membersOf(records, service);
  const name = peering.group;
  const { roster, error = lostGroup(records, name, roster) } = observed.groups.get(name) ?? {};
  if (error) return { group: { name, state: null, healthy: false, holdups: [], detail: error.message } };
  const state = roster?.state ?? (peering.isOfSet ? 'stable' : 'empty');
  const isSound = members.every((member) => !peerOf(situation, member)?.fault);
  if (!peering.isWatcher) {
    return {
      group: {
        name,
        state,
        healthy: isSound && (!roster || isSettled(roster)),
        holdups: roster ? holdupsOf(roster) : [],
      },
    };
  }
  // A watcher writes nothing, so only its agent knows.
  const holdups = members.flatMap((member) => {
    const report = peerOf(situation, member)?.report;
    return report ? reportedHoldup(member, report) : [];
  });
  return { group: { name, state, healthy: isSound && holdups.length === 0, holdups } };
}

/** A member's condition, given what it is apart from its group. */
export function peerCondition(
  situation: Situation,
  member: MemberRecord | undefined,
  alone: Condition,
): { membership?: MemberState; condition: Condition } {
  if (!member?.setup.peering) return { condition: alone };
  const { fault, fencedId } = peerOf(situation, member) ?? {};
  const { roster, departed } = (isPeerGroup(member.setup) && situation.observed.groups.get(member.service)) || {};
  const seat = roster && seatOf(roster, member.id);
  const membership = seat?.state;
  const because = (...condition: Condition) => ({ membership, condition });
  if (fencedId || membership === E || departed?.get(member.id) === 'failed') {
    return because('down', `it was marked failed${fencedId ? '' : ', and may be serving until its agent finds out'}`);
  }
  if (fault) return because(alone[0], fault.split('\n')[0]);
  if (roster && seat && isSilent(roster, seat) && alone[0] !== 'down')
    return because('unreachable', 'it has no heartbeat');
  if (alone[0] !== 'ready' || !roster) return because(...alone);
  if (!membership || hasYetToJoin(membership)) return because('pending', membership ?? 'it has yet to join');
  return because(...alone);
}
