import type * as Public from '../../lib/index.js';
import { MusterError } from '../base/errors.ts';
import { deployment, list } from './deployment.ts';
import { init } from './init.ts';

export { deployment, init, list, MusterError };

// Fails to compile if the published types promise something else.
({ deployment, init, list }) satisfies Omit<typeof Public, 'MusterError'>;
MusterError.prototype satisfies Public.MusterError;
