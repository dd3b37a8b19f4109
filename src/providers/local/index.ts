import { count, listOf, NAME, NAME_RULE, name, optional } from '../../plan/fields.ts';
import type { ProviderDefinition } from '../interface.ts';

const poolKeys = {
  count: optional(count, 'How many nodes, named POOL-1, POOL-2 and so on. Default 1.'),
  names: optional(listOf(name), 'The names of the nodes, in place of a count.'),
};

export const local: ProviderDefinition<typeof poolKeys> = {
  name: 'local',
  poolKeys,
  nodes({ count, names }, { pool, fault }) {
    if (names && count !== undefined) fault(['names'], `pool "${pool}" has both a count and names`);
    if (names) return names.map((name, index) => ({ name, machine: {}, access: {}, path: ['names', index] }));
    if (!NAME.test(`${pool}-${count ?? 1}`)) fault([], `"${pool}-${count ?? 1}" must be ${NAME_RULE}`);
    const node = (index: number) => ({ name: `${pool}-${index + 1}`, machine: {}, access: {}, path: [] });
    return Array.from({ length: count ?? 1 }, (_, index) => node(index));
  },
  create: async (context) => new (await import('./provider.ts')).LocalProvider(context),
};
