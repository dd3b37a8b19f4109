import { endpoint } from '../base/endpoint.ts';
import type { Entrance } from '../planner/outputs.ts';

type Service = Entrance & { port: number; options: { users?: object } };

/** The outputs of a store whose URLs name one member each. */
export function loginOutputs({ port, options, addresses, preferred, passwords }: Service, admin: string, scheme = '') {
  const loginOf = (name: string, password = '') => {
    const urlAt = (address: string) => `${scheme}${name}:${encodeURIComponent(password)}@${endpoint(address, port)}`;
    return { url: urlAt(preferred), urls: addresses.map(urlAt), password };
  };
  const { url, urls, password } = loginOf(admin, passwords.admin);
  const users = Object.keys(options.users ?? {}).map((name) => [name, loginOf(name, passwords.users[name])]);
  return { admin_url: url, admin_urls: urls, admin_password: password, users: Object.fromEntries(users) };
}
