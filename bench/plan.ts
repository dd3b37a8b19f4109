import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { atMost, under } from './support/report.ts';
import { TOOLS } from './support/tools.ts';

const TIERS = ['db', 'app', 'edge'];
const TEMPLATE = '{% for address in app.addresses %}server {{ address }}:8080\n{% endfor %}';

const POOL_OF_PROVIDER = {
  local: ({ count }) => ({ provider: 'local', count }),
  ssh: ({ tier, tierIndex, count }) => {
    const hosts = Array.from({ length: count }, (_, index) => [
      `${tier}-${index + 1}`,
      `sre@127.${tierIndex + 1}.${Math.floor(index / 250)}.${(index % 250) + 1}`,
    ]);
    return { provider: 'ssh', hosts: Object.fromEntries(hosts) };
  },
};

function planText(provider, memberCount) {
  const pools = TIERS.map((tier, tierIndex) => {
    const count = Math.ceil((memberCount - tierIndex) / TIERS.length);
    return [tier, POOL_OF_PROVIDER[provider]({ tier, tierIndex, count })];
  });
  const programs = { boot: 'true', run: 'sleep 600', ready: 'true' };
  const env = { LISTEN: '${self.address}' };
  return stringify({
    name: 'bench',
    pools: Object.fromEntries(pools),
    services: {
      db: { role: 'db', ...programs, env: { ...env } },
      app: { role: 'app', needs: ['db'], ...programs, env: { ...env, DATABASES: '${db.addresses}' } },
      edge: {
        role: 'edge',
        needs: ['app'],
        ...programs,
        env: { ...env },
        templates: { 'edge.conf': './edge.conf.liquid' },
      },
    },
  });
}

const label = (provider, memberCount) => `${provider} ${memberCount.toLocaleString('en')}`;

const contender = (provider, memberCount, targetMs) => ({
  name: label(provider, memberCount),
  tool: 'muster',
  targetMs,
  run({ folder, execute }) {
    const file = join(folder, 'muster.yaml');
    writeFileSync(file, planText(provider, memberCount));
    writeFileSync(join(folder, 'edge.conf.liquid'), TEMPLATE);
    return execute([TOOLS.muster, 'plan', '-f', file, '--state', join(folder, 'state')], { discardStdout: true });
  },
});

const providers = Object.keys(POOL_OF_PROVIDER);

export const plan = {
  title: 'a first muster plan, by provider and number of members',
  rounds: 5,
  contenders: providers.flatMap((provider) => [contender(provider, 1000, under(1000)), contender(provider, 10_000)]),
  ratios: providers.map((provider) => ({ of: label(provider, 10_000), to: label(provider, 1000), target: atMost(12) })),
};
