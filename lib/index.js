import { load } from './load.cjs';

export const { deployment, group, importPlan, init, list, MusterError, Peer } = load('api');
