import { get } from 'node:http';

const { MUSTER_ADDRESS, PORT } = process.env;

get({ host: MUSTER_ADDRESS, port: PORT, path: '/health' }, ({ statusCode }) =>
  process.exit(statusCode === 200 ? 0 : 1),
).on('error', ({ message }) => {
  console.error(message);
  process.exit(1);
});
