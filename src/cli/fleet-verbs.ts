// The verbs that look after a whole fleet.

import type { AgentStatus, AgentVerb, Audit, Event, Finding, Notice } from '../../lib/index.js';
import { type Call, change, show, target } from './call.ts';
import { showProgress } from './progress.ts';
import { consent, counted, plain, print, printError, table } from './terminal.ts';
import { stateText, titled } from './views.ts';

const findingsText = (findings: Finding[]): string =>
  table(
    findings.map(({ source, message, orphan, removed }) => [
      source,
      removed ? 'removed' : orphan ? 'orphan' : '',
      plain(message),
    ]),
  );

function auditText({ deployment, findings }: Audit): string {
  const left = findings.filter(({ removed }) => !removed);
  const lost = left.find(({ message }) => message.includes('whose ledger is not here'))?.deploymentId;
  const lines = [
    `${deployment}: ${left.length === 0 ? 'all records agree' : counted(left.length, 'disagreement')}.`,
    left.some(({ orphan }) => orphan) && '"muster audit --remove-orphans" removes the orphans.',
    lost &&
      `If that ledger is lost for good, and all of its machines are to go: muster audit --remove-orphans --deployment-id ${lost}`,
  ];
  return [findingsText(findings), lines.filter(Boolean).join('\n')].filter(Boolean).join('\n\n');
}

function agentsText(agents: AgentStatus[]): string {
  const rows = agents.map(({ node, state, install, transport, pid, version, outdated, proxy, detail }) => {
    const note = detail ?? (proxy ? `that of ${proxy}` : outdated ? 'outdated' : '');
    return [node, stateText(state), install, transport, String(pid ?? ''), version?.slice(0, 8) ?? '', plain(note)];
  });
  return titled(['NODE', 'STATE', 'INSTALL', 'TRANSPORT', 'PID', 'VERSION'], rows);
}

const tending = (verb: AgentVerb) => (call: Call) => {
  const { bundle, keepOld, rollback, batch } = call.flags;
  const own = { bundle, keepOld, rollback, batch: batch === undefined ? undefined : Number(batch) };
  return change(call, (target, options) => target.agent(verb, call.operands, { ...options, ...own }));
};

export const fleetVerbs = {
  'agent list': async ({ flags, signal }: Call) => show(flags, await target(flags).agents({ signal }), agentsText),
  'agent create': tending('create'),
  'agent configure': tending('configure'),
  'agent start': tending('start'),
  'agent stop': tending('stop'),
  'agent restart': tending('restart'),
  'agent upgrade': tending('upgrade'),
  'agent delete': tending('delete'),

  async audit({ flags, signal }: Call) {
    const confirm = (orphans: Finding[]) => {
      printError(findingsText(orphans));
      return consent(`Remove ${counted(orphans.length, 'orphan')}?`, 'removing orphans needs', signal);
    };
    const { removeOrphans, deploymentId } = flags;
    const audit = await target(flags).audit({
      removeOrphans,
      deploymentId,
      signal,
      confirm: flags.yes ? undefined : confirm,
    });
    show(flags, audit, auditText);
    if (!audit.clean) process.exitCode = 1;
  },

  async operate({ flags, signal }: Call) {
    const { grace, interval, maxDead, abandonHosts, acceptDataLoss, webhook, metrics } = flags;
    const progress = await showProgress(flags);
    const onEvent = (event: Event | Notice) => {
      if (event.type !== 'notice') return progress.onEvent(event);
      print(
        flags.json ? JSON.stringify(event) : plain(`${event.time} ${event.deployment} ${event.kind}: ${event.message}`),
      );
    };
    const options = { grace, interval, maxDead, abandonHosts, acceptDataLoss, webhook, metrics, signal, onEvent };
    await target(flags).operate(options).finally(progress.close);
  },
};
