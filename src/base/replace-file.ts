import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';

/**
 * Writes a file in a user's folder, whole or not at all, and durably. It writes through a link, and touches
 * no other file there. The file is private, unless it is to be `like` the one that it replaces.
 */
export function replaceFile(given: string, content: string | Uint8Array, like?: fs.Stats): void {
  const path = fs.existsSync(given) ? fs.realpathSync(given) : given;
  const draft = join(dirname(path), `.${basename(path).slice(0, 32)}.${randomUUID()}`);
  const flushed = (file: number, prepare = () => {}) => {
    try {
      prepare();
      fs.fsyncSync(file);
    } finally {
      fs.closeSync(file);
    }
  };
  const file = fs.openSync(draft, 'wx', 0o600);
  try {
    flushed(file, () => {
      fs.writeFileSync(file, content);
      if (!like) return;
      try {
        fs.fchownSync(file, process.getuid?.() === 0 ? like.uid : -1, like.gid);
      } catch {
        // The user is not of its group.
      }
      fs.fchmodSync(file, like.mode);
    });
    fs.renameSync(draft, path);
  } finally {
    fs.rmSync(draft, { force: true });
  }
  flushed(fs.openSync(dirname(path), 'r'));
}
