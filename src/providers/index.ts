import { ec2 } from './ec2/index.ts';
import type { ProviderDefinition } from './interface.ts';
import { local } from './local/index.ts';
import { manual } from './manual/index.ts';
import { ssh } from './ssh/index.ts';

export const providers: ProviderDefinition[] = [ec2, local, manual, ssh];
