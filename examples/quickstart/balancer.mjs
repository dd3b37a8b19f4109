import { readFileSync } from 'node:fs';
import { createServer, get } from 'node:http';

const { MUSTER_ADDRESS, PORT } = process.env;
const readBackends = () => JSON.parse(readFileSync('backends.json', 'utf8'));
let backends = readBackends();
let turn = 0;

process.on('SIGHUP', () => {
  backends = readBackends();
});

createServer((request, response) => {
  const host = backends[turn++ % backends.length];
  if (!host) return response.writeHead(503).end();
  get({ host, port: PORT, path: request.url }, (answer) => answer.pipe(response)).on('error', () => response.destroy());
}).listen(PORT, MUSTER_ADDRESS);
