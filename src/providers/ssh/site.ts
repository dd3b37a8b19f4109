import type { Site } from '../../host/site.ts';
import type { NodeRecord } from '../../planner/records.ts';
import type { SshDialer, SshOptions } from '../../transports/ssh.ts';
import type { Login, SshMachine } from './login.ts';

export type Whereabouts = Pick<NodeRecord, 'id' | 'spec' | 'handle' | 'root'>;

/** Logs in to a node's machine, and gives the node's place there. */
export async function openSite(
  dialer: SshDialer,
  deployment: Site['deployment'],
  { id, spec, handle, root }: Whereabouts,
  way: Pick<SshOptions, 'target' | 'isNew'>,
  signal: AbortSignal,
) {
  const { become, workDir } = spec.machine as SshMachine;
  const { config, key, jump, nodeBinary, forwardsAgent } = spec.access as Login;
  const options = { ...way, config, key, jump, become, forwardsAgent, pin: handle.pin as string | undefined };
  const { transport, ...rest } = await dialer.open(options, signal);
  const site: Site = {
    transport,
    deployment,
    node: { id, name: spec.name },
    root: root ?? `${workDir}/${deployment.name}/${spec.name}`,
    isDisposable: false,
    nodeBinary,
  };
  return { site, ...rest };
}
