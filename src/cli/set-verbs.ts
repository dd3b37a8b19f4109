// The verbs for an etcd that Muster runs.

import { MusterError } from '../api/index.ts';
import { type Call, change, show, target } from './call.ts';
import { plain, printError } from './terminal.ts';

export const setVerbs = {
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
      return show(flags, { name }, () => `The access of ${name} has ended.`);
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
