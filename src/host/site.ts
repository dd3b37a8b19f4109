import { memberFolder } from '../planner/records.ts';
import type { Transport } from '../transports/interface.ts';
import type { Member } from './interface.ts';

/** One node's place on a machine. */
export interface Site {
  transport: Transport;
  deployment: { id: string; name: string };
  node: { id: string; name: string };
  /** The node's private folder. */
  root: string;
  /** Muster made the machine, so what is on it may be deleted. On any other, data is moved aside. */
  isDisposable: boolean;
  /** A Node binary to upload, should the machine have none. */
  nodeBinary?: string;
  /** Where it is reached through a courier: the Node that that runs on, and whether it is this Muster's. */
  courier?: { node: string; isCurrent: boolean };
  /** The node whose machine this is, and whose agent does the work, if that is another. */
  proxy?: Site;
}

export const agentFolder = (site: Site): string => `${(site.proxy ?? site).root}/agent`;

export function foldersOf({ root }: Site, { service }: Pick<Member, 'service'>) {
  const folder = memberFolder(root, service);
  return { folder, work: `${folder}/work`, data: `${folder}/data`, private: `${folder}/private` };
}

/**
 * The value of MUSTER_TAGS. Every process that Muster starts hands it down to its children, so they
 * can be found even after they have left their parent and their process group.
 */
export const tagsOf = (...ids: string[]): string => ids.map((id) => `[${id}]`).join('');
