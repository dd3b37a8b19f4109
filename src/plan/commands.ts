import { posix } from 'node:path';
import { parse } from 'shell-quote';

export interface NamedFile {
  /** As the command names it. */
  path: string;
  /** The command's own program must exist. A later word may name something that the command makes. */
  isProgram: boolean;
}

/** The files that a command names by a relative path. */
export function filesNamedBy(command: string): NamedFile[] {
  const lines = command.split('\n').map(wordsOf);
  const words = lines.flat();
  const program = words.find((word) => !/^\w+=/.test(word));
  return words.flatMap((word, index) => {
    if (/[$`]/.test(word) || words[index - 1] === REDIRECTION) return [];
    const isProgram = word === program && /^[^/~].*\//.test(word);
    const isInside = word.startsWith('./') && !isOutside(word);
    return isProgram || isInside ? [{ path: word, isProgram }] : [];
  });
}

export const isOutside = (path: string): boolean => /^(\/|~(\/|$)|\.\.(\/|$))/.test(posix.normalize(path));

const REDIRECTION = '>';

function wordsOf(line: string): string[] {
  try {
    return parse(line, () => '$').flatMap((token) => {
      if (typeof token === 'string') return [token];
      return 'op' in token ? [token.op.startsWith('>') ? REDIRECTION : '$'] : [];
    });
  } catch {
    // Whatever it means is for sh to say.
    return ['$'];
  }
}
