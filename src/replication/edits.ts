// What the command does to a set's record. The members do the rest.

import { type Charter, isVoter, memberIn, type Policy, revised } from './charter.ts';
import type { Replica } from './primitives.ts';
import { quorumOf } from './quorums.ts';

export const firstCharter = (founder: Replica, epoch: number, dataId: string, policy: Policy): Charter => ({
  epoch,
  serial: 0,
  dataId,
  members: [founder],
  leader: founder.id,
  lineage: [{ epoch, from: 0 }],
  quorums: [quorumOf([founder.id], policy)],
  policy,
  isPaused: false,
});

/** Also for one that was leaving. */
export const withMember = (charter: Charter, member: Replica): Charter =>
  revised(charter, { members: [...charter.members.filter(({ id }) => id !== member.id), member] });

/**
 * The next step of a removal, or undefined while there is none. A member that is up stays until the others have
 * all that it acknowledged. One that is down goes at once, and the quorums that name it stay for as long.
 */
export function withoutMember(charter: Charter, id: string, isUp: boolean): Charter | undefined {
  const { members, leader, election } = charter;
  if (id === leader || election) return undefined;
  if (!isUp || !isVoter(charter, id)) return revised(charter, { members: members.filter((each) => each.id !== id) });
  if (memberIn(charter, id)?.isLeaving) return undefined;
  return revised(charter, { members: members.map((each) => (each.id === id ? { ...each, isLeaving: true } : each)) });
}
