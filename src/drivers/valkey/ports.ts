import { once } from 'node:events';
import { connect } from 'node:net';
import { endpoint } from '../../base/endpoint.ts';
import { MusterError } from '../../base/errors.ts';
import type { Context } from './config.ts';
import { tlsPortOf } from './index.ts';

const CONNECT_TIMEOUT_MS = 1000;

/** It connects, because to listen for a moment could keep a server from starting. */
async function isTaken(host: string, port: number): Promise<boolean> {
  const socket = connect({ host, port });
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}

export async function checkPorts(context: Context, hasTls: boolean): Promise<void> {
  const { self, port, options, server } = context;
  if (options.tls_port === port) {
    throw new MusterError('failed', `"port" and "tls_port" are both ${port}`, 'For TLS alone, say "tls: required".');
  }
  const isDown = () => server.state.pid === null;
  for (const each of new Set([port, hasTls ? tlsPortOf(context) : port])) {
    if (!(isDown() && (await isTaken(self.address, each)) && isDown())) continue;
    throw new MusterError(
      'failed',
      `${endpoint(self.address, each)} is in use on ${self.node}`,
      `Stop what listens there, or set "${each === port ? 'port' : 'tls_port'}" to another.`,
    );
  }
}
