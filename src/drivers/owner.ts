import { MusterError } from '../base/errors.ts';
import type { DriverContext } from './interface.ts';

type Context = DriverContext<unknown>;

/** What a member of a sharded service marks its data with. */
export const markOf = ({ deployment, service, self }: Context): string => `${deployment}/${service} ${self.id}`;

/** With a predecessor's data, a server would pass for that one. Data of another cluster is an error. */
export function isOwnData(context: Context, mark: string | undefined): boolean {
  const { data, deployment, service } = context;
  if (mark === undefined || mark.startsWith(`${deployment}/${service} `)) return mark === markOf(context);
  const hint = 'Muster has not touched it. Move it away, or choose another data_dir.';
  throw new MusterError('failed', `${data} holds data of another cluster than "${service}" (${mark})`, hint);
}
