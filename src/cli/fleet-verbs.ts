// The verbs that look after a whole fleet.

import type { AgentVerb, Event, Finding, Notice } from '../../lib/index.js';
import { counted } from '../base/counted.ts';
import { type Call, change, show, target } from './call.ts';
import { agentsText, auditText, findingsText } from './fleet-views.ts';
import { showProgress } from './progress.ts';
import { consent, plain, print, printError } from './terminal.ts';

const tending = (verb: AgentVerb) => (call: Call) => {
  const { bundle, keepOld, rollback, batchSize } = call.flags;
  const own = { bundle, keepOld, rollback, batchSize };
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
