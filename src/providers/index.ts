import type { ProviderDefinition } from './interface.ts';
import { local } from './local/index.ts';
import { ssh } from './ssh/index.ts';

export const providers: ProviderDefinition[] = [local, ssh];
