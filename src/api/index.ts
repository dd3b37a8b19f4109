import type * as Public from '../../lib/index.js';
import { MusterError } from '../base/errors.ts';
import { group } from '../join/group.ts';
import { Peer } from '../join/peer.ts';
import { deployment } from './deployment.ts';
import { importPlan } from './import.ts';
import { init } from './init.ts';
import { list } from './lookup.ts';

export { deployment, group, importPlan, init, list, MusterError, Peer };

// Fails to compile if the published types promise something else.
({ deployment, group, importPlan, init, list, Peer }) satisfies Omit<typeof Public, 'MusterError'>;
MusterError.prototype satisfies Public.MusterError;
