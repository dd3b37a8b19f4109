import type { Json } from '../../lib/index.js';
import { digest, digestBytes } from '../base/digest.ts';
import { MusterError } from '../base/errors.ts';
import { suggest } from '../base/suggest.ts';
import { asText, dig, type ProgramName, type Self, type Service, type Template, type Text } from '../plan/model.ts';
import { render } from '../plan/templates.ts';
import type { InputDigests, Setup, WorkDigests } from './records.ts';

interface Piece {
  name: string;
  text: string;
  digest: string;
}

/** A service with everything filled in for one member. */
export interface MemberInputs {
  setup: Setup;
  templates: Piece[];
  /** Values of `env` that are marked as secret. */
  secrets: string[];
  digests: InputDigests;
  work: WorkDigests;
}

/** `vars`, and the outputs of services. */
export type Scope = Record<string, Record<string, Json>>;

/**
 * Prepares to fill in a service's members. What does not depend on the member is done once: a list of
 * thousands of addresses is not rendered again for each of thousands of members. Throws if a
 * reference or template names an output that was not written.
 */
export function inputsOf(service: Service, scope: Scope): (self: Self) => MemberInputs {
  const { commands, needs, datastore, timeoutMs, probeTimeoutMs, stopTimeoutMs, files } = service;
  const usesSelf = (text: Text) => text.some((part) => typeof part !== 'string' && part.source === 'self');
  const env = service.env.map(([name, { text }]) => piece(name, usesSelf(text), scope, (all) => fill(text, all)));
  const template = (each: Template) => piece(each.path, each.usesSelf, scope, (all) => render(each, all));
  const templates = service.templates.map(template);
  const settings = { needs, datastore, timeoutMs, probeTimeoutMs, stopTimeoutMs };
  const contents = (used: Service['files']) => used.map((file) => [file.path, file.digest, file.mode]);
  const shared = { files: digest(contents(files)), commands: digest(commands), settings: digest(settings) };
  const program = (name: ProgramName) =>
    digest(commands[name], contents(files.filter(({ usedBy }) => usedBy?.includes(name) ?? true)));
  const [boot, run, ready] = [program('boot'), program('run'), program('ready')];

  return (self) => {
    const values = env.map((value) => value(self));
    const rendered = templates.map((value) => value(self));
    const digests = { env: digestAll(values, self.address), templates: digestAll(rendered), ...shared };
    return {
      setup: { ...settings, commands, env: Object.fromEntries(values.map(({ name, text }) => [name, text])) },
      templates: rendered,
      secrets: values.filter((_, index) => service.env[index]?.[1].secret).map(({ text }) => text),
      digests,
      work: {
        boot: boot + digests.env,
        run: run + digests.env,
        ready: ready + digests.env,
        templates: digests.templates,
      },
    };
  };
}

function piece(name: string, usesSelf: boolean, scope: Scope, make: (scope: Scope) => string): (self: Self) => Piece {
  const from = (text: string) => ({ name, text, digest: digestBytes(text) });
  if (usesSelf) return (self) => from(make({ ...scope, self }));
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
