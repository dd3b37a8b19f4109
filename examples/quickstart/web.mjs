import { createServer } from 'node:http';

const { MUSTER_ADDRESS, MUSTER_NODE, PORT } = process.env;

createServer((_, response) => response.end(`Hello from ${MUSTER_NODE}\n`)).listen(PORT, MUSTER_ADDRESS);
