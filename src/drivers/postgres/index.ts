import { endpoint } from '../../base/endpoint.ts';
import type { DriverDefinition, Replication } from '../interface.ts';
import { ADMIN, check, type Options, serviceKeys } from './keys.ts';

const DEFAULT_PORT = 5432;

const outputs: Replication<Options>['outputs'] = ({ port, options, addresses, passwords }) => {
  const hosts = addresses.map((address) => endpoint(address, port)).join(',');
  // Without a timeout, libpq waits minutes for a member whose host has gone, before it tries the next.
  const rest = `&connect_timeout=2${options.tls === 'required' ? '&sslmode=require' : ''}`;
  const loginOf = (user: string, password: string, database: string) => {
    const base = `postgresql://${user}:${encodeURIComponent(password)}@${hosts}/${database}?target_session_attrs=`;
    return { url: `${base}read-write${rest}`, replica_url: `${base}prefer-standby${rest}`, password };
  };
  const admin = loginOf(ADMIN, passwords.admin, 'postgres');
  const users = Object.entries(options.users ?? {}).map(([name, { databases }]) => [
    name,
    loginOf(name, passwords.users[name] ?? '', databases[0] ?? ''),
  ]);
  return {
    admin_url: admin.url,
    admin_password: admin.password,
    replica_url: admin.replica_url,
    users: Object.fromEntries(users),
  };
};

export const postgres: DriverDefinition<typeof serviceKeys> = {
  name: 'postgres',
  defaults: { port: DEFAULT_PORT },
  serviceKeys,
  fixed: { port: DEFAULT_PORT },
  check,
  replication: {
    acknowledgement: ({ durability }) => (durability === 'async' ? 'none' : 'enforced'),
    users: ({ users = {} }) => Object.keys(users),
    outputNames: ['replica_url'],
    outputs,
    create: async (context) => new (await import('./driver.ts')).PostgresDriver(context),
  },
};
