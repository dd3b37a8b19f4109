import { readFileSync, rmSync } from 'node:fs';
import { tool } from './command.ts';

export async function generateKey(path) {
  rmSync(path, { force: true });
  await tool(['ssh-keygen', '-q', '-t', 'ed25519', '-N', '', '-C', '', '-f', path]);
  return { path, privateKey: readFileSync(path, 'utf8'), publicKey: readFileSync(`${path}.pub`, 'utf8').trim() };
}
