import type { Sight } from '../../replication/primitives.ts';
import { DEAD_PORT, PING_PERIOD, PING_PERIOD_SECONDS } from './config.ts';
import { type Connection, type Info, isLinked, positionOf } from './connection.ts';
import { followerOf } from './users.ts';

/** INFO has each follower's position by its address, and the list of clients says which member is there. */
function followersOf(info: Info, clients: string): Record<string, number> {
  const positions = new Map<string | undefined, number>();
  for (const value of Object.values(info)) {
    const [, address, offset] = /^ip=([^,]+),.*state=online,offset=(\d+)/.exec(value ?? '') ?? [];
    if (address) positions.set(address, Number(offset));
  }
  const followers: Record<string, number> = {};
  for (const [, name = ''] of clients.matchAll(/ user=(\S+)/g)) {
    const follower = followerOf(name);
    const position = positions.get(follower?.address);
    if (follower && position !== undefined) followers[follower.id] = position;
  }
  return followers;
}

function detailOf(info: Info): string | undefined {
  if (isLinked(info) || Number(info.master_port) === DEAD_PORT) return undefined;
  return `${info.master_sync_in_progress === '1' ? 'it is copying the data of' : 'it has no link to'} ${info.master_host}`;
}

export async function sightOf(server: Connection, signal: AbortSignal): Promise<Sight> {
  const info = await server.info(signal);
  if (info.loading === '1') throw new Error('the server is loading its data');
  const position = positionOf(info);
  if (info.role !== 'master') {
    return { isLeading: false, isStreaming: isLinked(info), position, followers: {}, detail: detailOf(info) };
  }
  const [clients, pingPeriod] = await Promise.all([
    server.call<string>(['CLIENT', 'LIST', 'TYPE', 'replica'], signal),
    server.setting(PING_PERIOD, signal),
  ]);
  // Redis 7.0 does not say whether writes are paused, but a drain also holds back the pings.
  const isDrained = Number(pingPeriod) !== PING_PERIOD_SECONDS;
  return { isLeading: !isDrained, isStreaming: false, position, followers: followersOf(info, clients) };
}
