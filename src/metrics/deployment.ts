// The metrics of a whole deployment, as `operate` sees it.

import type { Look } from '../engine/lookout.ts';
import { alarmFamilies, type Family, type Sample } from './server.ts';

export function deploymentFamilies({ status, situation }: Look): Family[] {
  const { healthy, nodes, services, alarms, change } = status;
  const members = services.flatMap(({ name, members }) =>
    members.map((member) => ({ ...member, labels: { service: name, node: member.node } })),
  );
  const sets = services.flatMap(({ name: service, quorum, sharding }) => [
    ...(quorum ? [{ ...quorum, labels: { service } }] : []),
    ...(sharding?.sets ?? []).map((set) => ({ ...set, epoch: undefined, labels: { service, set: set.name } })),
  ]);
  const each = <T extends { labels: Sample[0] }>(all: T[], value: (one: T) => Sample[1]) =>
    all.map((one): Sample => [one.labels, value(one)]);
  const expiries = [...situation.records.credentials.values()].flatMap(({ expiresMs, isWithdrawn }) =>
    isWithdrawn ? [] : (expiresMs ?? []),
  );
  const firstMs = expiries.reduce((first, next) => Math.min(first, next), Number.POSITIVE_INFINITY);
  return [
    ['muster_healthy', 'Whether muster status would exit with 0.', [[{}, healthy]]],
    ['muster_last_look_timestamp_seconds', 'When all of this was seen.', [[{}, situation.observed.nowMs / 1000]]],
    ['muster_change_running', "Whether a run holds the deployment's lock.", [[{}, change !== undefined]]],
    ['muster_node_up', 'Whether a machine answers.', nodes.map(({ name, state }) => [{ node: name }, state === 'up'])],
    ['muster_member_ready', 'Whether a member serves.', each(members, ({ state }) => state === 'ready')],
    ['muster_member_leader', 'Whether a member leads its replica set.', each(members, ({ leader }) => leader)],
    [
      'muster_member_lag',
      "How far a member is behind its leader, in its driver's unit.",
      each(members, ({ lag }) => lag),
    ],
    [
      'muster_set_tolerated_failures',
      'How many more voters can fail. Negative without a quorum.',
      each(sets, ({ margin }) => margin?.tolerated),
    ],
    ['muster_set_epoch', 'Grows with each election.', each(sets, ({ epoch }) => epoch)],
    [
      'muster_certificate_expiry_timestamp_seconds',
      'When the first certificate expires.',
      expiries.length > 0 ? [[{}, firstMs / 1000]] : [],
    ],
    ...alarmFamilies(alarms),
  ];
}
