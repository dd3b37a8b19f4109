import { createReadStream, readFileSync } from 'node:fs';
import { machine } from 'node:os';
import { FAILURE } from '../agent/protocol.ts';
import { digestBytes } from '../base/digest.ts';
import { MusterError, Unreachable } from '../base/errors.ts';
import { installation } from '../base/installation.ts';
import { printBytes, quote } from '../transports/quote.ts';
import { pausesIn, REAP } from './reap.ts';
import { type Site, tagsOf } from './site.ts';

const OLDEST_NODE = 20;
const STOP_GRACE_MS = 2000;
/** An agent that was killed is seen to be gone before its last thread has let go of the lock. */
const LOCK_WAIT_SECONDS = 5;

let bundle: { code: Buffer; version: string } | undefined;

export function agentBundle(): { code: Buffer; version: string } {
  if (bundle) return bundle;
  const code = readFileSync(installation.agentFile);
  bundle = { code, version: digestBytes(code) };
  return bundle;
}

export const agentFolder = ({ root }: Site): string => `${root}/agent`;

const agentTag = ({ node }: Site) => `${node.id}-agent`;

/** Sets `$unit`, and `$scope` and `$units` if systemd can keep an agent of this user running. */
const findSystemd = ({ deployment, node, isDisposable }: Site) => `
unit=muster-${deployment.name}-${node.name}-${deployment.id.slice(0, 8)}.service scope=
if ${!isDisposable} && [ -d /run/systemd/system ]; then
  if [ "$(id -u)" = 0 ]; then scope=--system units=/etc/systemd/system target=multi-user.target; else
    export XDG_RUNTIME_DIR="\${XDG_RUNTIME_DIR:-/run/user/$(id -u)}"
    if systemctl --user show-environment >/dev/null 2>&1; then
      scope=--user units=$HOME/.config/systemd/user target=default.target
    fi
  fi
fi`;

/** Needs `REAP`, and the node's folder in `$root`. */
export const removeAgentScript = (site: Site): string => `${findSystemd(site)}
if [ -n "$scope" ] && [ -e "$units/$unit" ]; then
  systemctl $scope --quiet disable --now "$unit"
  rm -f "$units/$unit"
  systemctl $scope daemon-reload
fi
reap ${agentTag(site)} ${pausesIn(STOP_GRACE_MS)}
rm -rf "$root/agent"`;

export async function removeAgent(site: Site, signal?: AbortSignal): Promise<void> {
  await site.transport.script(`${REAP}\nroot=${quote(site.root)}\n${removeAgentScript(site)}`, signal);
}

/** Writes the agent's files and starts it, in place of any agent that runs. Members are not touched. */
export async function installAgent(site: Site, signal?: AbortSignal): Promise<string | undefined> {
  const folder = agentFolder(site);
  const node = await provideNode(site, signal);
  const write = (name: string, print: string) => `{ ${print}\n} >${name}.new && mv -f ${name}.new ${name}`;
  // Members get the environment of a login, whether a login or systemd started their agent.
  const keepLogin = `echo "umask $user_umask"
for name in PATH HOME USER LOGNAME LANG; do
  value=$(printenv $name) || continue
  printf "export %s='%s'\\n" $name "$(printf %s "$value" | sed "s/'/'\\\\\\\\''/g")"
done`;
  // The lock keeps out a second agent. Node does not hand its descriptor on to members.
  const start = `cd ${quote(folder)} || exit
[ "$1" != relay ] || exec ${quote(node)} agent.cjs "$@"
export MUSTER_TAGS=${quote(tagsOf(site.node.id, agentTag(site)))}
exec 9>lock >>agent.log 2>&1 && flock -w ${LOCK_WAIT_SECONDS} 9 && exec ${quote(node)} agent.cjs serve
`;
  const script = `${REAP}\n${findSystemd(site)}
command -v flock >/dev/null && command -v setsid >/dev/null || { echo 'the agent needs flock and setsid, from util-linux'; exit 1; }
mkdir -p ${quote(folder)}
cd ${quote(folder)}
${write('agent.cjs', printBytes(agentBundle().code))}
${write('start', `${keepLogin}\n${printBytes(Buffer.from(start))}`)}
${site.isDisposable ? linkSqlite() : ''}
cd /
[ -z "$scope" ] || [ ! -e "$units/$unit" ] || systemctl $scope stop "$unit"
reap ${agentTag(site)} ${pausesIn(STOP_GRACE_MS)}
rm -f ${quote(`${folder}/${FAILURE}`)}
if [ "$scope" = --user ] && [ ! -e "/var/lib/systemd/linger/$(id -un)" ]; then
  loginctl --no-ask-password enable-linger >/dev/null 2>&1 || scope=
fi
if [ -n "$scope" ]; then
  mkdir -p "$units"
  (umask 022; { ${printBytes(Buffer.from(unitOf(site)))}; echo "WantedBy=$target"; } >"$units/$unit")
  systemctl $scope daemon-reload
  systemctl $scope --quiet enable --now "$unit"
else
  setsid sh ${quote(`${folder}/start`)} >/dev/null 2>&1 &
  if ${!site.isDisposable} && [ -d /run/systemd/system ]; then echo unmanaged; fi
fi`;
  if (!(await site.transport.script(script, signal)).includes('unmanaged')) return undefined;
  const why = 'its user may not keep systemd units running. Use "become", or "loginctl enable-linger" there';
  return `the agent on ${site.node.name} will not survive a reboot: ${why}`;
}

/** The agent's file has no native addon. A local one takes SQLite's, for the cluster store, from this installation. */
function linkSqlite(): string {
  // Not a symbolic link: Node 20 fails to follow one if the last thing that it looked at was a socket.
  const forward = `module.exports = require(${JSON.stringify(require.resolve('better-sqlite3'))});`;
  return `mkdir -p node_modules && ${printBytes(Buffer.from(forward))} >node_modules/better-sqlite3.js`;
}

function unitOf(site: Site): string {
  const start = JSON.stringify(`${agentFolder(site)}/start`).replace(/[%$]/g, '$&$&');
  return `[Unit]
Description=Muster agent of ${site.deployment.name} on ${site.node.name}
Wants=network-online.target
After=network-online.target remote-fs.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh ${start}
# Members outlive their agent, and the next one adopts them.
KillMode=process
OOMPolicy=continue
Restart=always
RestartSec=1
LimitNOFILE=65536:524288

[Install]
`;
}

/** The path of a Node that runs on the machine: its own if that is recent enough, or else an uploaded one. */
async function provideNode(site: Site, signal?: AbortSignal): Promise<string> {
  if (site.isDisposable) return process.execPath;
  const { transport } = site;
  const uploaded = `${agentFolder(site)}/node`;
  const find = `mkdir -p ${quote(agentFolder(site))}
uname -m
for node in ${quote(uploaded)} "$(command -v node)"; do
  version=$("$node" --version 2>/dev/null) && version=\${version#v} && [ "\${version%%.*}" -ge ${OLDEST_NODE} ] || continue
  printf %s "$node"; break
done`;
  const [architecture, found] = (await transport.script(find, signal)).toString().split('\n');
  if (found) return found;

  const cannot = (why: string) => {
    const hint = `Install Node ${OLDEST_NODE} or later there, or name a binary that runs there in the pool's node_binary.`;
    return new MusterError('failed', `the agent needs Node, which ${site.node.name} lacks, and ${why}`, hint);
  };
  if (!site.nodeBinary && architecture !== machine()) throw cannot(`this machine's is not built for ${architecture}`);
  const binary = site.nodeBinary ?? process.execPath;
  const incoming = `${uploaded}.new`;
  await transport.upload(incoming, () => createReadStream(binary), signal);
  const check = `chmod 700 ${quote(incoming)}
${quote(incoming)} -e 'parseInt(process.versions.node) >= ${OLDEST_NODE} || (console.log("it is too old"), process.exit(1))' ||
  { rm -f ${quote(incoming)}; exit 1; }
mv -f ${quote(incoming)} ${quote(uploaded)}`;
  await transport.script(check, signal).catch((error) => {
    throw error instanceof Unreachable || signal?.aborted
      ? error
      : cannot(`${binary} does not run there: ${error.message}`);
  });
  return uploaded;
}
