import { Unreachable } from '../base/errors.ts';

const SSH_FAILED = 255;

const PERMANENT: [pattern: RegExp, hint: string][] = [
  [/Permission denied \(|Too many authentication failures/, 'The host rejected the key. Check the user and the key.'],
  [/Host key verification failed/, 'Add the key of the host, and of any bastion, to your known_hosts.'],
  [/Name or service not known|No address associated/, 'Check the name of the host.'],
  [/administratively prohibited/, 'The bastion does not allow TCP forwarding.'],
  [
    /Bad configuration option|bad configuration options|Can't open user config|Bad owner or permissions/,
    'Mend the SSH config.',
  ],
  [/Unable to negotiate|invalid characters/, 'Check that plain ssh can log in there.'],
];

/** Tells a host that may yet answer from one that never will. `pinFile` holds the key that it is known by. */
export function diagnoseSsh(target: string, code: number | null, errors: string, pinFile?: string): Unreachable {
  const lines = errors.split(/\r?\n/).filter((line) => line.trim() && !line.includes('UNKNOWN port 65535'));
  const failure = (kind: Unreachable['kind'], said: string | undefined, hint?: string) =>
    new Unreachable(kind, `${target}: ${said?.replace(/^ssh: /, '').trim() ?? 'the connection was lost'}`, hint);

  if (errors.includes('HOST IDENTIFICATION HAS CHANGED')) {
    if (pinFile && errors.includes(pinFile)) {
      const hint =
        'This may be another machine, or an attack. If it was reinstalled, "muster replace" pins its new key.';
      return failure('impostor', 'its host key has changed', hint);
    }
    const known = /Offending \S+ key in (.*?)\r?\n/.exec(errors)?.[1] ?? 'known_hosts';
    const hint = 'This may be an attack. If the host was reinstalled, remove that entry with "ssh-keygen -R".';
    return failure('permanent', `a host key has changed from the one in ${known}`, hint);
  }
  if (code !== null && code !== 0 && code !== SSH_FAILED) {
    const hint = errors.includes('sudo') ? '"become" needs sudo without a password.' : 'The user needs a POSIX sh.';
    return failure('permanent', lines.at(-1) ?? `its shell ended with exit code ${code}`, hint);
  }
  for (const [pattern, hint] of PERMANENT) {
    const line = lines.find((each) => pattern.test(each));
    if (line) return failure('permanent', line, hint);
  }
  return failure('transient', lines.find((line) => line.includes('open failed')) ?? lines.at(-1));
}
