import type { DriverDefinition } from './interface.ts';

export const drivers: DriverDefinition[] = [];
