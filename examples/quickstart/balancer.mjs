import { existsSync, readFileSync } from 'node:fs';
import { createServer, request as forward } from 'node:http';

const { MUSTER_ADDRESS, PORT } = process.env;
let turn = 0;

/** The stable hook keeps this file up to date. */
const readMembers = () => (existsSync('view.json') ? JSON.parse(readFileSync('view.json', 'utf8')).members : []);

createServer((request, response) => {
  if (request.url === '/health') return response.end();
  const members = readMembers();
  if (members.length === 0) return response.writeHead(503).end();
  const target = {
    host: members[turn++ % members.length].address,
    port: PORT,
    method: request.method,
    path: request.url,
  };
  const relay = (answer) => answer.pipe(response.writeHead(answer.statusCode));
  request.pipe(forward(target, relay).on('error', () => response.destroy()));
}).listen(PORT, MUSTER_ADDRESS);
