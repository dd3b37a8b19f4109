// The protocol. A group's state follows from its members' states, and a member's move from both.

import type { GroupState, Hooks, MemberState } from '../../lib/groups.js';

export const WJ = 'waiting to join';
export const J = 'joining';
export const JA = 'joining, acknowledged change';
export const JC = 'joining, config changed';
export const N = 'normal';
export const NA = 'normal, acknowledged change';
export const NC = 'normal, config changed';
export const WL = 'waiting to leave';
export const L = 'leaving';
const LA = 'leaving, acknowledged change';
const LC = 'leaving, config changed';
export const F = 'finished';
export const E = 'error';

export const MEMBER_STATES = [WJ, J, JA, JC, N, NA, NC, WL, L, LA, LC, F, E] as const;

/** Each hook as a plan spells it, and as a plugin does. */
export const HOOKS = {
  startup: 'startup',
  changing: 'changing',
  joining: 'joining',
  config_ready: 'configReady',
  stable: 'stable',
  leaving: 'leaving',
  cleanup: 'cleanup',
  fenced: 'fenced',
} as const satisfies Record<string, keyof Hooks>;

export type HookName = keyof typeof HOOKS;

export const HOOK_NAMES = Object.keys(HOOKS) as HookName[];

export interface Transition {
  /** It must succeed first. */
  hook?: HookName;
  /** Absent: the member is removed. */
  next?: MemberState;
}

/**
 * A phase is a barrier. A group is in it while some member has a `required` state, and every member
 * that has not failed has a required or an `allowed` one. The first that matches counts.
 */
export interface Phase {
  state: GroupState;
  required: MemberState[];
  allowed: MemberState[];
  transitions: Partial<Record<MemberState, Transition>>;
}

export const PHASES: Record<'join' | 'leave', Phase[]> = {
  join: [
    {
      state: 'started joining',
      required: [N, J],
      allowed: [NA, JA],
      transitions: { [N]: { next: NA }, [J]: { next: JA } },
    },
    {
      state: 'joining, config changing',
      required: [NA, JA],
      allowed: [NC, JC],
      transitions: { [NA]: { hook: 'changing', next: NC }, [JA]: { hook: 'joining', next: JC } },
    },
    {
      state: 'joining, resyncing',
      required: [NC, JC],
      allowed: [N],
      transitions: { [NC]: { hook: 'config_ready', next: N }, [JC]: { hook: 'config_ready', next: N } },
    },
  ],
  leave: [
    {
      state: 'started leaving',
      required: [N, L],
      allowed: [NA, LA],
      transitions: { [N]: { next: NA }, [L]: { next: LA } },
    },
    {
      state: 'leaving, config changing',
      required: [NA, LA],
      allowed: [NC, LC],
      transitions: { [NA]: { hook: 'changing', next: NC }, [LA]: { hook: 'changing', next: LC } },
    },
    {
      state: 'leaving, resyncing',
      required: [NC, LC],
      allowed: [N, F],
      transitions: { [NC]: { hook: 'config_ready', next: N }, [LC]: { hook: 'config_ready', next: F } },
    },
    { state: 'finished leaving', required: [N, F], allowed: [], transitions: { [F]: { hook: 'leaving' } } },
  ],
};

/** Where members take turns, these are the hooks at which they do. */
export const TAKEN_IN_TURN: HookName[] = ['joining', 'leaving'];

export const JOINERS: MemberState[] = [J, JA, JC];
/** No data moves while any member is in one of these. */
export const WITHOUT_NEW_LAYOUT: MemberState[] = [J, JA, NA, L, LA];

export const hasYetToJoin = (state: MemberState): boolean => state === WJ || JOINERS.includes(state);
