// Giving a member's agent its part in a peer group, and seeing it take that up.

import { formatDuration } from '../base/clock.ts';
import { digest } from '../base/digest.ts';
import { MusterError } from '../base/errors.ts';
import { holdupText } from '../base/holdup.ts';
import { retry } from '../base/retry.ts';
import { STALL_GRACE_MS } from '../membership/drive.ts';
import { placeOf } from '../membership/notices.ts';
import { reportedHoldup } from '../membership/view.ts';
import { asText, type Peering, type Service } from '../plan/model.ts';
import type { MemberInputs } from '../planner/inputs.ts';
import type { PeerState } from '../planner/observed.ts';
import { certify } from './credentials.ts';
import { identityOf, observeGroup, prefixOf } from './groups.ts';
import type { ActiveMember } from './member.ts';
import { environmentOf, memberFailure } from './programs.ts';

export async function attach(
  member: ActiveMember,
  service: Service,
  peering: Peering,
  inputs: MemberInputs,
): Promise<void> {
  const { ledger, journal, stores, world, signal } = member.context;
  if (!member.record.isAttached) await certify(member.context, service, member.record);
  const group =
    peering.isOfSet || ledger.groups.has(peering.group)
      ? []
      : [journal.set('groups', peering.group, { isFounded: false })];
  await member.save({ isAttached: true }, ...group);
  await stores.clusterStore(true);
  const { record } = member;
  const env = environmentOf(ledger, record);
  const texts = [
    ...Object.values(env),
    ...inputs.templates.map(({ text }) => text),
    ...[record.outputs, ledger.once.get(record.service)?.outputs].map(asText),
  ];
  // A node is told of no secret that it does not have already.
  const isKnown = (secret: string) =>
    texts.some((text) => text.includes(secret) || text.includes(JSON.stringify(secret)));
  const secrets = [...ledger.tables.secrets.values()].filter(isKnown).sort();
  const part = {
    version: `${record.id} ${inputs.work.hooks} ${digest(secrets)}`,
    store: world.clusterStore.address,
    prefix: prefixOf(ledger, peering.group),
    clusterKey: ledger.name,
    self: identityOf(ledger, record),
    peering,
    hasDriver: record.setup.driver !== undefined,
    timeoutMs: record.setup.timeoutMs,
    env,
    secrets,
  };
  await (await member.host()).attach(record, part, signal);
  const { fault } = (await lookAtAgent(member)) ?? {};
  if (fault) throw memberFailure(record, fault, []);
}

async function lookAtAgent(member: ActiveMember): Promise<PeerState | undefined> {
  const { observer, signal } = member.context;
  const { node, service } = member.record;
  const agent = await (await member.host()).agent(signal);
  observer.sawAgent(node, agent);
  return agent.peers.get(service);
}

class Waiting extends Error {
  readonly lines: string[];

  constructor(message: string, lines: string[] = []) {
    super(message);
    this.lines = lines;
  }
}

/** Waits for the hooks that follow a start and, on a watcher, for those of all that has happened to the group. */
export async function follow(member: ActiveMember, peering: Peering): Promise<void> {
  const [group, isWatcher] = [peering.group, peering.isWatcher && !peering.isOfSet];
  const { ledger, stores, world, signal, progress } = member.context;
  const { record } = member;
  const { roster } = isWatcher ? await observeGroup(ledger, stores, group) : {};
  const attempt = async () => {
    const { due, report, place = -1, fault, fencedId } = (await lookAtAgent(member)) ?? {};
    if (fencedId) throw new MusterError('failed', 'it was marked failed');
    if (fault) throw memberFailure(record, fault, []);
    const isBusy = isWatcher ? roster && place < placeOf(roster) : due === 'startup' || due === 'stable';
    if (due !== undefined && !isBusy) return;
    const holdup = report && holdupText(reportedHoldup(record, report));
    if (holdup) progress(holdup);
    throw new Waiting(holdup ?? 'its hooks are running', report?.output);
  };
  const { timeoutMs } = record.setup;
  const patience = { timeoutMs: timeoutMs + STALL_GRACE_MS, longestPauseMs: 100 };
  const when = (error: unknown) => error instanceof Waiting;
  await retry(attempt, { clock: world.clock, signal, ...patience, when }).catch((error) => {
    if (!(error instanceof Waiting)) throw error;
    throw memberFailure(record, `no progress in ${formatDuration(patience.timeoutMs)}: ${error.message}`, error.lines);
  });
}
