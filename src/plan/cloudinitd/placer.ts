// Which node each service of a cloudinit.d plan is on.

import { digest } from '../../base/digest.ts';
import { NAME } from '../fields.ts';
import { CONTROLLER, type NodeSpec } from '../model.ts';
import { type Attributes, type Mark, marksIn, type Site, textOf } from './attributes.ts';
import { BadSetting, machineFields, regionOf, type Settings, specOf } from './machines.ts';
import type { Sheet } from './sheet.ts';

export const asName = (text: string): string =>
  NAME.test(text)
    ? text
    : `${
        text
          .replace(/[^\w.-]+/g, '-')
          .replace(/^[_.-]+/, '')
          .slice(0, 48) || 'x'
      }-${digest(text).slice(0, 6)}`;

type Complain = (site: Site, message: string, hint?: string) => void;

export class Placer {
  readonly nodes = new Map<string, NodeSpec>();
  private readonly attributes: Attributes;
  private readonly sheets: ReadonlyMap<string, Sheet>;
  private readonly complain: Complain;
  /** By what tells one login on one machine from another. */
  private readonly names = new Map<string, string>();

  constructor(attributes: Attributes, sheets: ReadonlyMap<string, Sheet>, complain: Complain) {
    [this.attributes, this.sheets, this.complain] = [attributes, sheets, complain];
  }

  /** A launched machine is named after its service. */
  nodeOf({ name }: Sheet): string {
    return name === CONTROLLER ? `${name}-machine` : name;
  }

  /** Gives its node. `earlier` are the services of the level before, which may be what makes an existing host answer. */
  place(sheet: Sheet, earlier: string[]): string {
    if (sheet.isLocal && !sheet.launches) return CONTROLLER;
    const { settings, marks } = this.settingsOf(sheet);
    const owner = this.ownerOf(sheet, settings, marks);
    if (owner) return this.nodeOf(owner);
    const identity = JSON.stringify([sheet.launches && sheet.name, settings]);
    const known = this.names.get(identity);
    if (known) return known;
    const name = sheet.launches ? this.nodeOf(sheet) : this.hostName(sheet, settings, marks, identity);
    this.names.set(identity, name);
    const needs = [...new Set([...earlier, ...marks.map(({ service }) => service)])].filter(
      (each) => each !== sheet.name,
    );
    for (const { site, service, key } of marks.filter((each) => each.service === sheet.name))
      this.complain(site, `\${${service}.${key}} is not known until the machine that it describes runs`);
    try {
      if (marks.length === 0) {
        if (sheet.launches || settings.hostname) this.nodes.set(name, { ...specOf(sheet, name, settings), needs });
      } else {
        if (sheet.launches && !settings.iaas?.includes('${')) regionOf(settings);
        const unknown = `${textOf(marks.slice(0, 1).map((mark) => ({ ...mark, kind: 'output' })))} is not known yet`;
        const provider = sheet.launches ? 'ec2' : 'ssh';
        this.nodes.set(name, {
          name,
          roles: [],
          provider,
          machine: {},
          access: {},
          needs,
          describedBy: sheet.name,
          unknown,
        });
      }
    } catch (error) {
      if (!(error instanceof BadSetting)) throw error;
      this.complain({ service: sheet.name, at: error.field }, error.message, error.hint);
    }
    return name;
  }

  /** Has a machine launched in time for a service that reads its name. False if it cannot be. */
  hasten(owner: Sheet, reader: Sheet): boolean {
    const spec = this.nodes.get(this.nodeOf(owner));
    if (spec?.describedBy) return false;
    if (spec && owner.level > reader.level) spec.needs = [];
    return true;
  }

  private settingsOf(sheet: Sheet): { settings: Settings; marks: Mark[] } {
    const values = machineFields(sheet).map((field) => [field, this.attributes.field(sheet, field) ?? []] as const);
    const settings = Object.fromEntries(values.map(([field, parts]) => [field, textOf(parts) || undefined]));
    // Boot output can override only what an earlier level has written.
    const counts = ({ kind, service }: Mark) =>
      kind !== 'override' || (this.sheets.get(service)?.level ?? 0) < sheet.level;
    return { settings, marks: marksIn(values.flatMap(([, parts]) => parts)).filter(counts) };
  }

  /** The service whose machine this one shares, with the same login. */
  private ownerOf(
    sheet: Sheet,
    { hostname, username, localkey }: Settings,
    [mark, ...more]: Mark[],
  ): Sheet | undefined {
    const owner = mark?.kind === 'machine' && more.length === 0 ? this.sheets.get(mark.service) : undefined;
    if (!owner || sheet.launches || owner.isLocal || hostname !== `\${${owner.name}.hostname}`) return undefined;
    const { settings } = this.settingsOf(owner);
    return settings.username === username && settings.localkey === localkey ? owner : undefined;
  }

  private hostName(sheet: Sheet, { hostname = '', username }: Settings, marks: Mark[], identity: string): string {
    const name = asName(marks.length > 0 ? `${sheet.name}-host` : username ? `${hostname}-${username}` : hostname);
    const isTaken = name === CONTROLLER || this.nodes.has(name) || this.sheets.get(name)?.launches;
    return isTaken ? `${name.slice(0, 56)}-${digest(identity).slice(0, 6)}` : name;
  }
}
