/**
 * Tries ways to one thing, each with a head start on the next, which begins at once if it fails. Gives the
 * first result. The signal of the other tries then aborts, and a later result goes to `discard`. Rejects
 * with an `AggregateError` if all fail.
 */
export function firstOf<T>(
  ways: ((signal: AbortSignal) => Promise<T>)[],
  headStartMs: number,
  discard: (late: T) => void,
): Promise<T> {
  const decided = new AbortController();
  const errors: unknown[] = [];
  let [started, failed] = [0, 0];
  let timer: NodeJS.Timeout | undefined;
  return new Promise((resolve, reject) => {
    const win = (result: T) => {
      if (decided.signal.aborted) return discard(result);
      clearTimeout(timer);
      decided.abort();
      resolve(result);
    };
    const startNext = () => {
      clearTimeout(timer);
      if (failed === ways.length) return reject(new AggregateError(errors));
      const [index, way] = [started, ways[started]];
      if (!way || decided.signal.aborted) return;
      if (++started < ways.length) timer = setTimeout(startNext, headStartMs);
      way(decided.signal).then(win, (error) => {
        errors[index] = error;
        failed++;
        startNext();
      });
    };
    startNext();
  });
}
