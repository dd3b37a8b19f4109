import type { Charter } from './charter.ts';
import type { Sight } from './primitives.ts';

/** A member, as its agent reports it. */
export interface ReplicaState extends Pick<Sight, 'isPreparing' | 'alarm'> {
  charter?: Charter;
  /** `leader` and `follower` are in service. */
  role: 'leader' | 'follower' | 'closed';
  hasData: boolean;
  isWhole: boolean;
  hearsLeader: boolean;
  position?: number;
  followers: Record<string, number>;
  /** What it is doing, or what keeps it from that. */
  detail?: string;
  /** Why it cannot read the cluster store. */
  storeFault?: string;
}
