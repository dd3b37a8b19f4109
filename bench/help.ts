import { under } from './support/report.ts';
import { TOOLS } from './support/tools.ts';

export const help = {
  title: 'muster --help, against a Node that does nothing',
  rounds: 21,
  contenders: [
    { name: 'muster', tool: 'muster', run: ({ execute }) => execute([TOOLS.muster, '--help']) },
    { name: 'node', tool: 'node', run: ({ execute }) => execute([TOOLS.node, '-e', '']) },
  ],
  ratios: [{ of: 'muster', to: 'node', target: under(2) }],
};
