import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { CertificateOptions, IssuedCertificate } from '../../lib/sets.js';
import { MusterError, messageOf } from '../base/errors.ts';
import { replaceFile } from '../base/write-whole.ts';
import { certifyGuest, type GuestFiles } from '../engine/guests.ts';
import type { Ledger } from '../engine/ledger.ts';
import type { World } from '../engine/world.ts';
import { ALL_SITES, DEFAULT_SITE, prefixOf } from '../join/place.ts';
import type { Grant } from '../planner/records.ts';
import { checkName } from './target.ts';

const FILES = ['ca', 'cert', 'key'] as const;

/** Whether a group spans sites is its plugin's to say, so both of its places are granted. */
function grantsOf({ clusterKey, groups, site = DEFAULT_SITE, remoteSite }: CertificateOptions): Grant[] {
  if (!groups?.length) throw new MusterError('invalid', 'a certificate needs at least one group');
  return groups.flatMap((group) => [
    ...[site, ALL_SITES].map((each) => ({ prefix: prefixOf(clusterKey, each, group), mayWrite: true })),
    ...(remoteSite && remoteSite !== site
      ? [{ prefix: prefixOf(clusterKey, remoteSite, group), mayWrite: false }]
      : []),
  ]);
}

export async function issueCertificate(world: World, ledger: Ledger, name: string, options: CertificateOptions) {
  const grants = grantsOf(options);
  const pathOf = (file: string) => join(resolve(options.out), `${file}.pem`);
  const writing = (write: () => void) => {
    try {
      write();
    } catch (error) {
      throw new MusterError('failed', `cannot write to ${options.out}: ${messageOf(error)}`);
    }
  };
  const deliver = (files: GuestFiles) =>
    writing(() => {
      mkdirSync(options.out, { recursive: true, mode: 0o700 });
      for (const file of FILES) replaceFile(pathOf(file), files[file]);
    });
  const { expiresMs, endpoints } = await certifyGuest(world, ledger, checkName(name), grants, deliver);
  const query = FILES.map((file) => `${file}=${pathOf(file).split('/').map(encodeURIComponent).join('/')}`);
  const store = `etcds://${endpoints.join(',')}?${query.join('&')}`;
  return { holder: name, expires: new Date(expiresMs).toISOString(), store } satisfies IssuedCertificate;
}
