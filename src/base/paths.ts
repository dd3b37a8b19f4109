import { homedir } from 'node:os';
import { resolve } from 'node:path';

/** A path as a user writes it: `~` is their home, and anything relative starts at `folder`. */
export const resolvePath = (folder: string, path: string): string =>
  resolve(
    folder,
    path.replace(/^~(?=\/|$)/, () => homedir()),
  );
