import { load } from './load.cjs';

export const { deployment, group, init, list, MusterError, Peer } = load('api');
