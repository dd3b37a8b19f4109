// The verbs for replica sets and etcd.

import type { Deployment, LeaderOptions, Leadership } from '../../lib/index.js';
import { MusterError } from '../api/index.ts';
import { type Call, change, type Flags, show, target } from './call.ts';
import { plain, printError } from './terminal.ts';

const leading =
  (act: (target: Deployment, service: string, options: LeaderOptions & Flags) => Promise<Leadership>) =>
  async ({ operands: [service = ''], flags, signal }: Call) => {
    const onProgress = onlyNew((message) => printError(plain(message)));
    const result = await act(target(flags), service, { ...flags, signal, onProgress });
    show(
      flags,
      result,
      ({ leader, paused }) => `${service}: ${leader ?? 'nobody'} leads${paused ? ', and failover is paused' : ''}.`,
    );
  };

function onlyNew(tell: (message: string) => void) {
  const told = new Set<string>();
  return (message: string) => void (told.has(message) || (told.add(message) && tell(message)));
}

export const setVerbs = {
  switchover: leading((target, service, options) => target.switchover(service, options)),
  'failover pause': leading((target, service, options) => target.pauseFailover(service, options)),
  'failover resume': leading((target, service, options) => target.resumeFailover(service, options)),

  recover(call: Call) {
    const [[service], { from, snapshot, empty }] = [call.operands, call.flags];
    return change(call, (target, options) => target.recover({ ...options, service, from, snapshot, empty }));
  },

  async snapshot({ operands: [service], flags, signal }: Call) {
    const { out: file = '' } = flags;
    await target(flags).snapshot(file, { service, signal });
    show(flags, { file }, () => `Wrote ${file}`);
  },

  async compact({ operands: [service = 'consensus'], flags, signal }: Call) {
    await target(flags).compact({ service, signal, onProgress: (message) => printError(plain(message)) });
    show(flags, { service }, () => `${service} is compacted.`);
  },

  async certificate({ operands: [name = ''], flags }: Call) {
    const { out, clusterKey, group: groups, site, remoteSite } = flags;
    if (flags.revoke) {
      await target(flags).revokeCertificate(name);
      return show(flags, { holder: name }, () => `The access of ${name} has ended.`);
    }
    if (!out || !clusterKey || !groups)
      throw new MusterError('invalid', 'a certificate needs --cluster-key, --group and --out');
    const issued = await target(flags).issueCertificate(name, { out, clusterKey, groups, site, remoteSite });
    show(flags, issued, ({ store, expires }) => {
      return `Wrote a certificate that is good until ${expires}. With its folder at the same path on that machine:
  muster join --store '${store}' --cluster-key ${clusterKey} …`;
    });
  },
};
