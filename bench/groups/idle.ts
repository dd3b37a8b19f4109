import { spawn } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { under } from '../support/report.ts';
import { withGroup } from './deployment.ts';

const WINDOW_MS = 30_000;

const read = (path) => readFileSync(`/proc/${path}`, 'utf8');
const residentMb = (pid) => (Number(/VmRSS:\s*(\d+)/.exec(read(`${pid}/status`))[1]) * 1024) / 1e6;
const cpuMs = (pid) =>
  readdirSync(`/proc/${pid}/task`).reduce(
    (sum, task) => sum + Number.parseInt(read(`${pid}/task/${task}/schedstat`), 10) / 1e6,
    0,
  );

async function watch({ folder, isWarmUp }) {
  return withGroup(folder, async ({ json }) => {
    const { pid } = json('status').nodes[0].agent;
    const node = spawn(process.execPath, ['-e', 'setInterval(() => {}, 1e6)'], { stdio: 'ignore' });
    try {
      const [startMs, startCpuMs] = [performance.now(), cpuMs(pid)];
      await setTimeout(isWarmUp ? 0 : WINDOW_MS);
      const cpu = (100 * (cpuMs(pid) - startCpuMs)) / (performance.now() - startMs);
      return { 'agent memory': residentMb(pid), 'agent CPU': cpu, 'node memory': residentMb(node.pid) };
    } finally {
      node.kill();
    }
  });
}

export const idle = {
  title: `an agent with a process and a member of a peer group, idle for ${WINDOW_MS / 1000} s, against an idle Node`,
  rounds: 3,
  contenders: [
    {
      name: 'idle',
      tool: 'muster',
      run: watch,
      figures: [
        { name: 'agent memory', unit: 'MB', target: under(80) },
        { name: 'agent CPU', unit: '% of a core', target: under(1) },
        { name: 'node memory', unit: 'MB' },
      ],
    },
  ],
  ratios: [{ of: 'agent memory', to: 'node memory' }],
};
