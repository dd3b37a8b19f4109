import type { Entrance } from '../planner/outputs.ts';

type Service = Entrance & { options: { users?: object } };

/** The outputs of a store whose URLs name one member each. */
export function loginOutputs({ options, endpoints, preferred, passwords }: Service, admin: string, scheme = '') {
  const loginOf = (name: string, password = '') => {
    const urlAt = (endpoint: string) => `${scheme}${password && `${name}:${encodeURIComponent(password)}@`}${endpoint}`;
    return { url: urlAt(preferred), urls: endpoints.map(urlAt), password };
  };
  const { url, urls, password } = loginOf(admin, passwords.admin);
  const users = Object.keys(options.users ?? {}).map((name) => [name, loginOf(name, passwords.users[name])]);
  return { admin_url: url, admin_urls: urls, admin_password: password, users: Object.fromEntries(users) };
}
