import type { Command } from 'commander';
import { deployment, list } from '../api/index.ts';

const SCRIPTS = {
  bash: `_muster() {
  mapfile -t COMPREPLY < <(muster __complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _muster muster`,
  zsh: `#compdef muster
_muster() {
  local -a found
  found=(\${(f)"$(muster __complete -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _muster muster`,
  fish: `function __muster_complete
  set -l current (commandline -ct)
  muster __complete -- (commandline -opc)[2..-1] "$current" 2>/dev/null
end
complete -c muster -f -n '__muster_complete | string length -q' -a '(__muster_complete)'`,
};

export const completionScript = (shell: keyof typeof SCRIPTS): string => SCRIPTS[shell];

/** What the last of the words could become. With no candidates, the shell offers files. */
export async function complete(program: Command, words: string[]): Promise<string[]> {
  const current = words.at(-1) ?? '';
  const values = new Map<string, string>();
  const operands: string[] = [];
  let verb: Command | undefined;
  let awaited: Command['options'][number] | undefined;
  const options = () => [...(verb?.options ?? []), ...program.options];
  // bash makes three words of --name=shop, and of size=3.
  for (const word of words.slice(0, -1).filter((word, index) => word !== '=' && !isAfterValue(words, index))) {
    if (awaited) {
      values.set(awaited.name(), word);
      awaited = undefined;
    } else if (word.startsWith('-')) {
      awaited = options().find((option) => option.required && (option.long === word || option.short === word));
    } else if (verb?.commands.length === 0) operands.push(word);
    else verb = (verb ?? program).commands.find((command) => command.name() === word) ?? verb;
  }

  const argument = verb?.registeredArguments[operands.length];
  let candidates: string[];
  if (awaited) candidates = await namesOf(/<(.*)>/.exec(awaited.flags)?.[1], values);
  else if (current.startsWith('-')) candidates = [...options().flatMap(({ long }) => long ?? []), '--help'];
  else if (verb?.commands.length === 0) candidates = argument?.argChoices ?? (await namesOf(argument?.name(), values));
  else
    candidates = program
      .createHelp()
      .visibleCommands(verb ?? program)
      .map((command) => command.name());
  return candidates.filter((candidate) => candidate.startsWith(current));
}

const isAfterValue = (words: string[], index: number) => words[index - 1] === '=' && !words[index - 2]?.startsWith('-');

/** Names from the ledger. No machine is asked. */
async function namesOf(kind: string | undefined, flags: Map<string, string>): Promise<string[]> {
  const [file, name, state] = [flags.get('file'), flags.get('name'), flags.get('state')];
  try {
    if (kind === 'name') return (await list({ state })).map((summary) => summary.name);
    if (kind === 'service') return Object.keys(await deployment({ file, name, state }).outputs());
    if (kind !== 'node') return [];
    const { machines } = await deployment({ file, name, state }).history();
    return machines.filter(({ ended }) => !ended).map((machine) => machine.name);
  } catch {
    return [];
  }
}
