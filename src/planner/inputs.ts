import type { Json } from '../../lib/index.js';
import { digest, digestBytes } from '../base/digest.ts';
import { MusterError } from '../base/errors.ts';
import { suggest } from '../base/suggest.ts';
import { asText, dig, driverOn, type FileUser, type Read, type Self, type Service, type Text } from '../plan/model.ts';
import { render } from '../plan/templates.ts';
import type { InputDigests, Setup, WorkDigests } from './records.ts';

interface Piece {
  name: string;
  text: string;
  digest: string;
}

/** A service with everything filled in for one member. */
export interface MemberInputs {
  /** The kinds of input that read something which is not known yet. */
  unknown: (keyof InputDigests)[];
  setup: Setup;
  templates: Piece[];
  /** Values of `env` that are marked as secret. */
  secrets: string[];
  digests: InputDigests;
  work: WorkDigests;
}

/** `vars`, and the outputs of services. */
export type Scope = Record<string, Record<string, Json>>;

/** A scope that holds what is read, or undefined while any of that is unknown. */
export type LookUp = (reads: Read[]) => Scope | undefined;

/** Its digest equals no recorded one, so whatever depends on it is taken to change. */
const UNKNOWN: Piece = { name: '', text: '', digest: 'unknown' };

/**
 * Prepares to fill in a service's members. What does not depend on the member is done once: a list of
 * thousands of addresses is not rendered again for each of thousands of members. Throws if a
 * reference or template names an output that was not written.
 */
export function inputsOf(service: Service, lookUp: LookUp): (self: Self) => MemberInputs {
  const { commands, sheet, driver, peering, needs, datastore, timeoutMs, probeTimeoutMs, stopTimeoutMs, files } =
    service;
  const env = service.env.map(([name, { text }]) => {
    const reads = text.filter((part) => typeof part !== 'string');
    return piece(name, reads, lookUp, (scope) => fill(text, scope));
  });
  const templates = service.templates.map((each) =>
    piece(each.path, each.reads, lookUp, (scope) => render(each, scope)),
  );
  const settings = { sheet, driver, peering, needs, datastore, timeoutMs, probeTimeoutMs, stopTimeoutMs };
  const contents = (used: Service['files']) => used.map((file) => [file.path, file.digest, file.mode]);
  const shared = { files: digest(contents(files)), commands: digest(commands), settings: digest(settings) };
  const program = (name: FileUser, what: unknown) =>
    digest(what, contents(files.filter(({ usedBy }) => usedBy?.includes(name) ?? true)));
  const [boot, ready] = [
    program('boot', sheet ? [commands.boot, sheet.bootInputs] : commands.boot),
    program('ready', commands.ready),
  ];
  const run = program('run', driver ?? commands.run);
  const hooks = program('hooks', [peering, driver, timeoutMs]);

  return (self) => {
    const own = driverOn(service, self.node);
    const values = env.map((value) => value(self));
    const rendered = templates.map((value) => value(self));
    const digests = { env: digestAll(values, self.address), templates: digestAll(rendered), ...shared };
    if (own !== driver) digests.settings = digest(shared.settings, own);
    return {
      unknown: [
        ...(values.includes(UNKNOWN) ? ['env' as const] : []),
        ...(rendered.includes(UNKNOWN) ? ['templates' as const] : []),
      ],
      setup: {
        ...settings,
        driver: own,
        commands,
        env: Object.fromEntries(values.map(({ name, text }) => [name, text])),
      },
      templates: rendered,
      secrets: values.filter((_, index) => service.env[index]?.[1].secret).map(({ text }) => text),
      digests,
      work: {
        boot: boot + digests.env,
        run: (own === driver ? run : program('run', own)) + digests.env,
        ready: ready + digests.env,
        hooks: hooks + digests.env,
        templates: digests.templates,
      },
    };
  };
}

function piece(name: string, reads: Read[], lookUp: LookUp, make: (scope: Scope) => string): (self: Self) => Piece {
  const others = reads.filter(({ source }) => source !== 'self');
  const scope = lookUp(others);
  if (!scope) return () => UNKNOWN;
  const from = (text: string) => ({ name, text, digest: digestBytes(text) });
  if (others.length < reads.length) return (self) => from(make({ ...scope, self }));
  const shared = from(make(scope));
  return () => shared;
}

const digestAll = (pieces: Piece[], extra = ''): string =>
  digestBytes(pieces.reduce((all, each) => `${all}\0${each.name}\0${each.digest}`, extra));

function fill(text: Text, scope: Scope): string {
  const parts = text.map((part) => {
    if (typeof part === 'string') return part;
    const value = dig(scope[part.source], part.path);
    if (value !== undefined) return asText(value);
    const [key, known] = [part.path.join('.'), Object.keys(scope[part.source] ?? {})];
    const message = `${part.where}: service "${part.source}" wrote no output "${key}"`;
    throw new MusterError('invalid', message, suggest(key, known, 'Outputs'));
  });
  return parts.join('');
}
