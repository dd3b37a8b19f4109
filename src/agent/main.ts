// The agent's entry point. It runs in its own folder, under a lock that its start script took.

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { systemClock } from '../base/clock.ts';
import { digestBytes } from '../base/digest.ts';
import { splitEndpoint } from '../base/endpoint.ts';
import { explain, MusterError, messageOf } from '../base/errors.ts';
import { Agent, log } from './agent.ts';
import { type Envelope, FAILURE, type Reply, SOCKET } from './protocol.ts';

const ROTATION_CHECK_MS = 1000;

function answer(agent: Agent, socket: Socket): void {
  const lines = createInterface({ input: socket }).on('error', () => socket.destroy());
  socket.on('error', () => socket.destroy());
  lines.on('line', async (line) => {
    let reply: Reply;
    let id = 0;
    try {
      const envelope: Envelope = JSON.parse(line);
      id = envelope.id;
      reply = { id, result: await agent.handle(envelope.request) };
    } catch (error) {
      const isRefusal = error instanceof MusterError && error.code === 'refused';
      reply = { id, error: id ? explain(error) : 'that was not a request', ...(isRefusal && { isRefusal }) };
    }
    socket.write(`${JSON.stringify(reply)}\n`);
  });
}

async function serve(): Promise<never> {
  // Its log may be on a full disk, which is no reason to stop supervising.
  process.stdout.on('error', () => {});
  const agent = new Agent(digestBytes(readFileSync(process.argv[1] ?? '')));
  await agent.resume();
  rmSync(SOCKET, { force: true });
  createServer((socket) => answer(agent, socket)).listen(SOCKET);
  log(`started as process ${process.pid}`);
  for (;;) {
    await systemClock.sleep(ROTATION_CHECK_MS);
    await agent.rotateLogs();
  }
}

/** Joins the agent's socket, or a TCP endpoint, to our input and output, for a caller that comes by SSH. */
function relay(endpoint: string | undefined): void {
  const socket = endpoint ? connect({ ...splitEndpoint(endpoint), noDelay: true }) : connect(SOCKET);
  socket.on('error', () => process.exit(1)).on('close', () => process.exit(0));
  process.stdin.pipe(socket).pipe(process.stdout);
}

if (process.argv[2] === 'relay') relay(process.argv[3]);
else if (process.argv[2] === 'plugin') {
  void import('./plugin-process.ts').then(({ runPlugin }) => runPlugin(process.argv[3], process.argv[4]));
} else {
  serve().catch((error) => {
    log(`cannot start: ${messageOf(error)}`);
    writeFileSync(FAILURE, messageOf(error));
    process.exit(1);
  });
}
