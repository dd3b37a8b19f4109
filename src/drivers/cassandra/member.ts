import { join } from 'node:path';
import { resolvePath } from '../../base/paths.ts';
import { writeWhole } from '../../base/write-whole.ts';
import { readJson } from '../files.ts';
import type { DriverContext } from '../interface.ts';
import { DEFAULTS, type Options } from './keys.ts';

export type Member = DriverContext<Options>;

/**
 * How the server may be started.
 * - `joining`: to bootstrap, or to found the ring.
 * - `in`: as a node of the ring.
 * - `unsure`: without gossip, only to be asked whether it is in the ring. A node that was cut off late
 *   in a decommission, or in a bootstrap that is no longer wanted, would otherwise join by itself.
 * - `out`: not at all.
 */
export type Phase = 'joining' | 'in' | 'unsure' | 'out';

/** What `launch` needs to know when there is no view to ask. */
export interface Memory {
  id: string;
  phase: Phase;
  /** Kept from the first start, as Cassandra refuses another, and a node's zone can be edited. */
  rack: string;
  /** The addresses of the other members that are in the ring, and of those that have failed. */
  peers: string[];
  failed: string[];
  hostId?: string;
}

export const siteOf = ({ options }: Member): string => options.site ?? DEFAULTS.site;

export const storagePortOf = ({ options }: Member): number => options.storage_port ?? DEFAULTS.storage_port;

/** Nodes with loopback addresses are all on one machine. */
export const sharesMachine = ({ self }: Member): boolean => /^127\.[\d.]+$/.test(self.address);

export function storageOf(member: Member): string {
  const { data, options, self } = member;
  if (options.data_dir === undefined) return data;
  return join(resolvePath(data, options.data_dir), sharesMachine(member) ? self.node : '');
}

export const configFile = (member: Member, name: string): string => join(member.folder, 'cassandra-conf', name);

const memoryFile = (member: Member) => join(member.data, 'muster-cassandra.json');

/** Undefined until this member has begun to join, or been adopted. */
export function recall(member: Member): Memory | undefined {
  const memory = readJson<Memory | null>(memoryFile(member));
  return memory?.id === member.self.id ? memory : undefined;
}

export function remember(member: Member, changes: Partial<Memory>): void {
  const { options, self } = member;
  const first: Memory = {
    id: self.id,
    phase: 'out',
    rack: options.rack ?? (self.zone || 'RAC1'),
    peers: [],
    failed: [],
  };
  writeWhole(memoryFile(member), JSON.stringify({ ...(recall(member) ?? first), ...changes }));
}
