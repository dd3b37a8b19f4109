import { chmodSync, chownSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Writes entries, each a file's text or `{ text | link | folder, mode, owner }`, whatever the umask is. */
export function writeTree(root, entries) {
  for (const [name, entry] of Object.entries(entries)) {
    const { text, link, folder, owner, mode } = typeof entry === 'string' ? { text: entry } : entry;
    const path = join(root, name);
    makeFolder(folder ? path : dirname(path));
    if (link) {
      symlinkSync(link, path);
      continue;
    }
    if (!folder) writeFileSync(path, text);
    chmodSync(path, mode ?? (folder ? 0o755 : 0o644));
    if (owner) chownSync(path, owner, owner);
  }
}

export function makeFolder(path) {
  if (existsSync(path)) return;
  makeFolder(dirname(path));
  mkdirSync(path);
  chmodSync(path, 0o755);
}
