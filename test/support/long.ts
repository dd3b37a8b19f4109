import { test } from 'vitest';

/** `npm test` has to be short. `npm run test:long` takes the second. */
export const scaled = (short, long) => (process.env.LONG ? long : short);

/** A test that only `npm run test:long` has. */
export const longTest = scaled(
  Object.assign(() => {}, { each: () => () => {} }),
  test,
);
