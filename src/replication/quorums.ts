// Who acknowledges writes. A change is on record before it is in force, and the quorum before it stays there for longer.

import { type Charter, memberIn, type Policy, type Quorum, targetOf } from './charter.ts';
import type { Replica, Term } from './primitives.ts';

export const quorumOf = (voters: string[], { acknowledgement }: Policy): Quorum => ({
  voters: [...voters].sort(),
  needed: Math.floor(voters.length / 2),
  isEnforced: acknowledgement === 'enforced',
});

const isSame = (one: Quorum, other: Quorum) =>
  one.isEnforced === other.isEnforced && one.voters.join() === other.voters.join();

export const withTarget = ({ quorums }: Charter, target: Quorum): Quorum[] => [
  ...quorums.filter((each) => !isSame(each, target)),
  target,
];

/** The leader's next change, of one member. `keepingUp` are the followers that have lately had all that it had. */
export function nextTarget(charter: Charter, keepingUp: ReadonlySet<string>): Quorum | undefined {
  const { members, leader, policy, quorums } = charter;
  const target = targetOf(charter);
  const { voters } = target;
  const staying = members.flatMap(({ id, isLeaving }) => (isLeaving && id !== leader ? [] : id));
  // Only a pair goes on alone. A larger set stops taking writes, sooner than have them on one machine.
  const isInTheWay = (id: string) => target.isEnforced && staying.length === 2 && !keepingUp.has(id);
  const dropped = voters.find((id) => id !== leader && (!staying.includes(id) || isInTheWay(id)));
  // Where any follower can acknowledge, it has to be a voter before it may follow at all.
  const mayVote = (id: string) => !voters.includes(id) && (policy.acknowledgement === 'observed' || keepingUp.has(id));
  const added =
    dropped === undefined && (quorums.length === 1 || policy.acknowledgement === 'observed')
      ? staying.find(mayVote)
      : undefined;
  const next = quorumOf([...voters.filter((id) => id !== dropped), ...(added ? [added] : [])], policy);
  return isSame(next, target) ? undefined : next;
}

/** `mark` is past all that earlier quorums acknowledged. */
export function hasTakenOver(charter: Charter, followers: Record<string, number>, mark: number): boolean {
  const { voters, needed } = targetOf(charter);
  return voters.filter((id) => (followers[id] ?? -1) >= mark).length >= needed;
}

export function termOf(charter: Charter): Term {
  const { epoch, dataId, leader, members, policy } = charter;
  const { voters, needed, isEnforced } = targetOf(charter);
  const plain = ({ id, node, address }: Replica) => ({ id, node, address });
  const mayFollow = ({ id }: Replica) =>
    id !== leader && (policy.acknowledgement !== 'observed' || voters.includes(id));
  return {
    epoch,
    dataId,
    leader: plain(memberIn(charter, leader) as Replica),
    followers: members.filter(mayFollow).map(plain),
    voters: isEnforced ? voters.filter((id) => id !== leader) : [],
    needed: isEnforced ? needed : 0,
  };
}
