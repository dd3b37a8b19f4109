import { load } from './bundle.js';

export const { deployment, init, list, MusterError } = await load('api');
