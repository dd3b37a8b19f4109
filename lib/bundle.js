// Muster ships as TypeScript, and is bundled into the user's cache when it first runs. A build step at
// install time would break `npm install -g` from a git URL.

import { createRequire } from 'node:module';

// Imported as a module, node:fs would load all that it might ever need, at every start.
const require = createRequire(import.meta.url);
const { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync } = require('node:fs');
const { dirname, join } = require('node:path');
const { fileURLToPath, pathToFileURL } = require('node:url');

const root = dirname(dirname(fileURLToPath(import.meta.url)));
const UNUSED_AFTER_MS = 30 * 86_400_000;

/** FNV-1a, twice: loading node:crypto would cost more than the rest of the launcher. */
function checksum(text) {
  let [low, high] = [0x811c9dc5, 0x9e3779b9];
  for (let index = 0; index < text.length; index++) {
    low = Math.imul(low ^ text.charCodeAt(index), 0x01000193);
    high = Math.imul(high ^ low, 0x01000193);
  }
  return (high >>> 0).toString(36) + (low >>> 0).toString(36);
}

/** Changes with the sources. npm gives every file that it unpacks the same mtime, so ctime counts. */
function fingerprint() {
  const sources = readdirSync(join(root, 'src'), { recursive: true }).map((name) => `src/${name}`);
  const stamps = ['package.json', 'lib/bundle.js', ...sources].map((name) => {
    const { ctimeMs, size } = statSync(`${root}/${name}`);
    return `${ctimeMs} ${size}`;
  });
  return checksum(root + stamps.join());
}

async function build(folder) {
  let esbuild;
  try {
    esbuild = require('esbuild');
  } catch {
    throw new Error(`Muster's packages are not installed. Run "npm ci" in ${root}`);
  }
  mkdirSync(dirname(folder), { recursive: true, mode: 0o700 });
  const draft = mkdtempSync(`${folder}.`);
  const installation = { version: require('../package.json').version, root, agentFile: join(folder, 'agent.cjs') };
  const common = { absWorkingDir: root, bundle: true, platform: 'node', target: 'node20', logLevel: 'silent' };
  await Promise.all([
    esbuild.build({ ...common, entryPoints: ['src/agent/main.ts'], outfile: join(draft, 'agent.cjs') }),
    esbuild.build({
      ...common,
      entryPoints: { cli: 'src/cli/main.ts', api: 'src/api/index.ts' },
      outdir: draft,
      outExtension: { '.js': '.mjs' },
      format: 'esm',
      splitting: true,
      define: { MUSTER_INSTALLATION: JSON.stringify(installation) },
      // What is not bundled, such as SQLite's addon, is found from the installation.
      banner: {
        js: `import { createRequire as requireFrom } from 'node:module';
const require = requireFrom(${JSON.stringify(import.meta.url)});`,
      },
      plugins: [requiredAtRunTime('better-sqlite3')],
    }),
  ]);
  try {
    renameSync(draft, folder);
  } catch {
    // Another process has built the same thing meanwhile.
    rmSync(draft, { recursive: true });
  }
  forgetOldBundles(dirname(folder));
}

const requiredAtRunTime = (name) => ({
  name,
  setup(bundler) {
    bundler.onResolve({ filter: new RegExp(`^${name}$`) }, ({ kind }) =>
      kind === 'require-call' ? { path: name, external: true } : { path: name, namespace: name },
    );
    bundler.onLoad({ filter: /./, namespace: name }, () => ({ contents: `module.exports = require('${name}')` }));
  },
});

function forgetOldBundles(cache) {
  for (const name of readdirSync(cache)) {
    const ageMs = Date.now() - (statSync(join(cache, name), { throwIfNoEntry: false })?.mtimeMs ?? Date.now());
    if (ageMs > UNUSED_AFTER_MS) rmSync(join(cache, name), { recursive: true, force: true });
  }
}

export async function load(entry) {
  const cache = process.env.XDG_CACHE_HOME || join(require('node:os').homedir(), '.cache');
  const folder = join(cache, 'muster', fingerprint());
  if (!existsSync(folder)) {
    await build(folder).catch((error) => {
      if (!error.syscall) throw error;
      throw new Error(`cannot write to ${cache} (${error.code}). Set XDG_CACHE_HOME to a folder of your own.`);
    });
  }
  return import(pathToFileURL(join(folder, `${entry}.mjs`)).href);
}
