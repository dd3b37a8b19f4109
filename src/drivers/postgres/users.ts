import { createHash, createHmac, pbkdf2Sync, randomBytes } from 'node:crypto';
import pg from 'pg';
import { digest } from '../../base/digest.ts';
import { groupBy } from '../../base/group.ts';
import { ADMIN, REPLICATOR } from './keys.ts';
import type { Member } from './member.ts';
import { localSession } from './session.ts';

const { escapeIdentifier: id, escapeLiteral: literal } = pg;

const SCRAM_ITERATIONS = 4096;
/** The comment on each role that came from the plan. Roles that were made by hand are left alone. */
const MANAGED = 'Managed by Muster';

/** What the server stores for a password, so that the password itself never reaches it. */
function verifierOf(password: string): string {
  const salt = randomBytes(16);
  const salted = pbkdf2Sync(password, salt, SCRAM_ITERATIONS, 32, 'sha256');
  const keyFor = (side: string) => createHmac('sha256', salted).update(`${side} Key`).digest();
  const stored = createHash('sha256').update(keyFor('Client')).digest('base64');
  return `SCRAM-SHA-256$${SCRAM_ITERATIONS}:${salt.toString('base64')}$${stored}:${keyFor('Server').toString('base64')}`;
}

interface KnownRole {
  name: string;
  comment: string | null;
}

function roleStatements(known: KnownRole[], { context }: Member): string[] {
  const passwords = context.passwords();
  const users = Object.keys(context.options.users ?? {});
  const login = (name: string, password: string | undefined, more = '') => {
    const verb = known.some((role) => role.name === name) ? 'alter' : 'create';
    return `${verb} role ${id(name)} login ${more} password ${password ? literal(verifierOf(password)) : 'null'}`;
  };
  const departed = known.filter(({ name, comment }) => comment === MANAGED && !users.includes(name));
  return [
    login(ADMIN, passwords.admin),
    login(REPLICATOR, passwords.replication, 'replication'),
    ...users.flatMap((name) => [login(name, passwords.users[name]), `comment on role ${id(name)} is '${MANAGED}'`]),
    ...departed.map(({ name }) => `alter role ${id(name)} nologin password null`),
  ];
}

const SHARED_SCHEMAS = `select nspname as name from pg_namespace
  where nspname = 'public' or (shobj_description(nspowner, 'pg_authid') = '${MANAGED}' and nspname !~ '^pg_')`;

/** Each of them may use the tables that are in these schemas, and whatever another of them makes later. */
function sharingStatements(users: string[], schemas: string[]): string[] {
  const all = users.map(id).join(', ');
  const kinds = ['schema', 'all tables in schema', 'all sequences in schema'];
  return [
    ...schemas.flatMap((schema) => kinds.map((kind) => `grant all on ${kind} ${id(schema)} to ${all}`)),
    ...['tables', 'sequences', 'schemas'].map(
      (kind) => `alter default privileges for role ${all} grant all on ${kind} to ${all}`,
    ),
  ];
}

async function provide(member: Member, database: string, users: string[], signal: AbortSignal): Promise<void> {
  const { session, home, context } = member;
  const [name, owner] = [id(database), id(users[0] ?? ADMIN)];
  const exists = await session.value('exists (select from pg_database where datname = $1)', signal, [database]);
  // Anyone who is connected to template1 would make a copy of it fail.
  if (!exists) await session.query(`create database ${name} template template0`, signal);
  const grant = `grant all on database ${name} to ${users.map(id).join(', ')}`;
  await session.query(`alter database ${name} owner to ${owner}; ${grant}`, signal);
  if (users.length === 1) return;
  await localSession(home, context.port, database).during(async (inside) => {
    const schemas = (await inside.query<{ name: string }>(SHARED_SCHEMAS, signal)).map((schema) => schema.name);
    await inside.query(sharingStatements(users, schemas).join('; '), signal);
  });
}

const END_FORBIDDEN = `select pg_terminate_backend(pid) from pg_stat_activity
  where shobj_description(usesysid, 'pg_authid') = '${MANAGED}' and usename || ' ' || datname <> all($1)`;

/** On a leader. The digest of what was last done is kept in the data, so that a failover spends no time here. */
export async function updateUsers(member: Member, signal: AbortSignal): Promise<void> {
  const { session, context } = member;
  const users = Object.entries(context.options.users ?? {});
  const wanted = digest(users, context.passwords());
  const roles = "select rolname as name, shobj_description(oid, 'pg_authid') as comment from pg_roles";
  const known = await session.query<KnownRole>(roles, signal);
  if (known.some(({ name, comment }) => name === REPLICATOR && comment === wanted)) return;

  const record = (comment: string) => `comment on role ${REPLICATOR} is ${literal(comment)}`;
  await session.query([...roleStatements(known, member), record('')].join('; '), signal);
  const uses = users.flatMap(([user, { databases }]) =>
    [...new Set(databases)].map((database) => ({ user, database })),
  );
  for (const [database, each] of groupBy(uses, (use) => use.database)) {
    const names = each.map(({ user }) => user);
    await provide(member, database, names, signal);
  }
  await session.query(END_FORBIDDEN, signal, [uses.map(({ user, database }) => `${user} ${database}`)]);
  await session.query(record(wanted), signal);
}
