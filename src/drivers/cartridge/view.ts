// What the instances say, put together. It is pure.

import { endpoint, splitEndpoint } from '../../base/endpoint.ts';
import { RENAMED, type Seat, type SetView, type Shard, type Shards } from '../../planner/observed.ts';
import type { ShardServer } from '../interface.ts';
import { COORDINATOR, ROUTER, STORAGE } from './keys.ts';
import type { Cluster, Instance, LiveSet, Report } from './reports.ts';

/** It has a report, or else a fault. */
export interface Asked {
  server: ShardServer;
  report?: Report;
  fault?: string;
}

export interface Facts extends Cluster {
  asked: Asked[];
  /** The members that answer, by UUID. */
  answers: Map<string, Required<Omit<Asked, 'fault'>>>;
}

export const factsOf = (view: SetView | undefined) => view?.shards?.facts as Facts | undefined;

export const uriOf = ({ address, driver }: ShardServer): string => endpoint(address, driver.port);

export const isConfigured = (report: Report | undefined): boolean => report?.position !== undefined;

/** The group of a set that has the storage role. */
export const groupOf = ({ roles, vshard_group }: LiveSet) =>
  roles.includes(STORAGE) ? (vshard_group ?? 'default') : undefined;

/**
 * The instance to ask about the cluster. One that is disabled or expelled is never told so, and goes on with the
 * config that it had. Where the ledger knows of no member, any that is in a cluster will do.
 */
export function speakerIn(asked: Asked[]): Asked | undefined {
  const hasAnchor = asked.some(({ server }) => server.isAnchor);
  const isOurs = ({ server, report }: Asked) => server.isAnchor && (server.seatId ?? report?.uuid) === report?.uuid;
  const able = asked.filter((each) => isConfigured(each.report) && (!hasAnchor || isOurs(each)));
  const barred = able.flatMap(({ report }) => report?.barred ?? []);
  const doubtIn = ({ report }: Asked) =>
    2 * barred.filter((uuid) => uuid === report?.uuid).length + Number(report?.state !== 'RolesConfigured');
  return able.toSorted((a, b) => doubtIn(a) - doubtIn(b))[0];
}

/** Of one that is silent, or has yet to take its UUID, only the URI tells. That counts until a seat is on record. */
function holderOf({ uuid, uri }: Instance, asked: Asked[]): Asked | undefined {
  const isAt = ({ server, report }: Asked) => !server.seatId && !report?.uuid && (report?.uri ?? uriOf(server)) === uri;
  return asked.find(({ server, report }) => (server.seatId ?? report?.uuid) === uuid) ?? asked.find(isAt);
}

/** Whom Cartridge has as a set's leader, if that one answers. It is read-only for a moment after some edits. */
export function appointeeOf(set: string | undefined, facts: Facts | undefined): string | undefined {
  const { leader = '', servers = [] } = facts?.sets.find(({ uuid }) => uuid === set) ?? {};
  const isEnabled = servers.some(({ uuid, disabled }) => uuid === leader && !disabled);
  return isEnabled && isConfigured(facts?.answers.get(leader)?.report) ? leader : undefined;
}

function leaderOf({ uuid }: LiveSet, facts: Facts): string | undefined {
  const appointee = appointeeOf(uuid, facts);
  return facts.answers.get(appointee ?? '')?.report.isWritable ? appointee : undefined;
}

function ailmentOf({ uuid, disabled }: Instance, { report, fault }: Asked, leader: string | undefined) {
  if (!report) return fault;
  if (report.state === 'Unconfigured') return 'it is unconfigured, and has no data';
  if (report.uuid !== undefined && report.uuid !== uuid) return 'another instance answers in its place';
  if (!isConfigured(report) || report.state === 'OperationError') return report.error ?? `its state is ${report.state}`;
  const link = report.upstreams?.[leader ?? ''] ?? 'it has no link';
  return !leader || leader === uuid || disabled || link === 'follow' ? undefined : `it does not follow: ${link}`;
}

function seatOf(instance: Instance, set: LiveSet, facts: Facts): Seat {
  const { uuid, uri, alias, status, disabled } = instance;
  const [held, leader] = [holderOf(instance, facts.asked), leaderOf(set, facts)];
  const ailment = held && ailmentOf(instance, held, leader);
  const [position, lead] = [uuid, leader].map((id) => facts.answers.get(id ?? '')?.report.position);
  const { state, uuid: answersAs = uuid } = held?.report ?? {};
  return {
    id: uuid,
    name: held?.server.node ?? alias ?? uri,
    url: uri,
    address: splitEndpoint(uri).host,
    isVoter: !disabled,
    isLed: true,
    isUp: held ? ailment === undefined : status !== 'unreachable' && status !== 'not found',
    position,
    lag: position === undefined || lead === undefined ? undefined : Math.max(0, lead - position),
    detail: ailment ?? (disabled ? 'it is disabled' : undefined),
    shard: set.uuid,
    holder: held?.server.node,
    isVacated: held?.server.seatId !== undefined && (state === 'Unconfigured' || answersAs !== uuid),
  };
}

/** What the leader has, or else the member that has most. */
export function bucketsOf(set: LiveSet, facts: Facts): Report['buckets'] {
  const on = (uuid = '') => facts.answers.get(uuid)?.report.buckets;
  return (
    on(leaderOf(set, facts)) ?? set.servers.flatMap(({ uuid }) => on(uuid) ?? []).sort((a, b) => b.total - a.total)[0]
  );
}

/** Unknown is not empty: a storage that is silent may have whatever the others of its group do not. */
function loadOf(set: LiveSet, facts: Facts): number {
  const [name, buckets] = [groupOf(set), bucketsOf(set, facts)];
  const group = facts.groups[name ?? ''];
  if (buckets || !group?.bootstrapped) return buckets?.total ?? 0;
  const others = facts.sets.filter((each) => groupOf(each) === name);
  return Math.max(0, group.bucket_count - others.reduce((sum, each) => sum + (bucketsOf(each, facts)?.held ?? 0), 0));
}

/** A storage that is silent is awaited for its buckets. Of any other set that is, only Cartridge's own roles are known to keep nothing. */
function mayHaveOtherData(set: LiveSet, facts: Facts): boolean {
  const reports = set.servers.map(({ uuid }) => facts.answers.get(uuid)?.report).filter(isConfigured);
  if (reports.length > 0) return reports.some((report) => report?.hasOtherData);
  const isStateless = set.roles.length > 0 && set.roles.every((role) => role === ROUTER || role === COORDINATOR);
  return !isStateless && loadOf(set, facts) === 0;
}

type Outsider = NonNullable<ReturnType<Shards['outsiders']['get']>>;

function outsiderOf({ server, report, fault }: Asked, { expelled, answers }: Facts): Outsider {
  if (!report) return { state: 'silent', detail: fault };
  if (expelled.includes(report.uuid ?? '')) {
    // One that Muster runs is about to be stopped, and its successor starts with no data.
    const state = server.driver.isExternal ? 'foreign' : 'silent';
    return { state, detail: 'its instance has been expelled, and can come back only with an empty work folder' };
  }
  if (answers.has(report.uuid ?? '')) return { state: 'foreign', detail: RENAMED };
  if (report.error) return { state: 'foreign', detail: `its instance has failed: ${report.error}` };
  return isConfigured(report) ? { state: 'foreign', detail: 'its instance is in another cluster' } : { state: 'free' };
}

/** After an edit, Cartridge takes a moment to appoint leaders and to link members. */
function unsettledIn(seats: Seat[], sets: Shard[], { answers }: Facts): string | undefined {
  const enabled = seats.filter(({ isVoter }) => isVoter);
  const ailing = enabled.find(({ id, isUp }) => answers.has(id) && !isUp);
  if (ailing) return `${ailing.name} is not healthy: ${ailing.detail}`;
  const unled = enabled.find(({ shard, isUp }) => isUp && !sets.find(({ id }) => id === shard)?.leader);
  return unled && `the set of ${unled.name} has no leader`;
}

export function viewOf(asked: Asked[], speaker: string | undefined, cluster: Cluster): SetView {
  const known = new Set(cluster.sets.flatMap(({ servers }) => servers.map(({ uuid }) => uuid)));
  const answers: Facts['answers'] = new Map();
  for (const { server, report } of asked) {
    if (report?.uuid && known.has(report.uuid)) answers.set(report.uuid, { server, report });
  }
  const facts = { ...cluster, asked, answers };
  const seats = cluster.sets.flatMap((set) => set.servers.map((instance) => seatOf(instance, set, facts)));
  const sets = cluster.sets.map((set) => ({
    id: set.uuid,
    leader: leaderOf(set, facts),
    load: loadOf(set, facts),
    hasOtherData: mayHaveOtherData(set, facts),
  }));
  const outsiders = asked.filter(({ server }) => !seats.some(({ holder }) => holder === server.node));
  return {
    leader: speaker,
    seats,
    alarms: [],
    shards: {
      sets,
      outsiders: new Map(outsiders.map((each) => [each.server.node, outsiderOf(each, facts)])),
      unsettled: unsettledIn(seats, sets, facts),
      facts,
    },
  };
}
