import { load } from './load.cjs';

export const { deployment, init, list, MusterError } = load('api');
