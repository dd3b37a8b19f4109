const { mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } = require('node:fs');
const { dirname, join } = require('node:path');

const ENTRY_POINTS = {
  cli: 'src/cli/main.ts',
  verbs: 'src/cli/run.ts',
  cloudinitd: 'src/cli/cloudinitd/main.ts',
  api: 'src/api/index.ts',
  agent: 'src/agent/main.ts',
  courier: 'src/courier/main.ts',
};
const KEPT_MS = 30 * 86_400_000;

/** Bundles the sources under `root` into `folder`. Each bundle appears whole or not at all. */
function build(root, folder) {
  const cache = dirname(folder);
  let esbuild;
  let draft;
  try {
    esbuild = require('esbuild');
  } catch {
    throw new Error(`Muster's packages are not installed. Run "npm ci" in ${root}`);
  }
  try {
    mkdirSync(cache, { recursive: true, mode: 0o700 });
    draft = mkdtempSync(`${folder}.`);
  } catch (error) {
    throw new Error(`cannot write to ${cache} (${error.code}). Set XDG_CACHE_HOME to a folder of your own.`);
  }
  const installation = { version: require('../package.json').version, root, bundles: folder };
  const { outputFiles } = esbuild.buildSync({
    absWorkingDir: root,
    entryPoints: ENTRY_POINTS,
    outdir: draft,
    outExtension: { '.js': '.cjs' },
    write: false,
    bundle: true,
    platform: 'node',
    target: 'node20',
    // These are loaded from the installation. The first two have native parts, and the SDK would slow every start.
    external: ['better-sqlite3', 'esbuild', '@aws-sdk/*'],
    define: { MUSTER_INSTALLATION: JSON.stringify(installation) },
    logLevel: 'silent',
  });
  for (const { path, text } of outputFiles) writeFileSync(path, inAscii(text));
  // Another process may be doing the same, with the same result. What is installed on machines goes first, as the others use it.
  mkdirSync(folder, { recursive: true });
  for (const name of new Set(['agent.cjs', 'courier.cjs', ...readdirSync(draft)]))
    renameSync(join(draft, name), join(folder, name));
  rmSync(draft, { recursive: true });
  forgetOldBundles(cache);
}

/**
 * esbuild escapes strings, but not regular expressions or comments. One character beyond ASCII has V8
 * hold the whole bundle at two bytes a character, which slows every start.
 */
const inAscii = (code) =>
  code.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);

function forgetOldBundles(cache) {
  for (const name of readdirSync(cache)) {
    const madeMs = statSync(join(cache, name), { throwIfNoEntry: false })?.mtimeMs ?? Date.now();
    if (Date.now() - madeMs > KEPT_MS) rmSync(join(cache, name), { recursive: true, force: true });
  }
}

module.exports = { build };
