import { programContract } from '../support/program-contract.ts';

programContract(() => ({
  pool: { provider: 'local' },
  commands: (shop) => shop.processes().map(({ command }) => command),
}));
