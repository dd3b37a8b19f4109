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
}

export function foldersOf({ root }: Site, { service }: Pick<Member, 'service'>) {
  const folder = memberFolder(root, service);
  return { folder, work: `${folder}/work`, data: `${folder}/data`, private: `${folder}/private` };
}

/**
 * The value of MUSTER_TAGS. Every process that Muster starts hands it down to its children, so they
 * can be found even after they have left their parent and their process group.
 */
export const tagsOf = (...ids: string[]): string => ids.map((id) => `[${id}]`).join('');
