export class Violation extends Error {}

export function check(holds, what) {
  if (!holds) throw new Violation(what);
}

/**
 * Visits every state of a model, breadth first. Throws with the shortest way to a step that breaks a rule,
 * or to a dead end: a state from which progress alone cannot lead to rest. Gives the number of states.
 */
export function explore(model, onState = () => {}) {
  const numbers = new Map([[model.keyOf(model.start), 0]]);
  const [states, parents, labels, feeders, resting] = [[model.start], [0], [''], [[]], []];
  const wayTo = (number) => (number === 0 ? [] : [...wayTo(parents[number]), labels[number]]);
  for (let number = 0; number < states.length; number++) {
    const state = states[number];
    states[number] = undefined;
    onState(state);
    if (model.isAtRest(state)) resting.push(number);
    let last = [];
    try {
      for (const [label, isProgress, take] of model.steps(state)) {
        last = [label];
        const next = take();
        const key = model.keyOf(next);
        if (!numbers.has(key)) {
          numbers.set(key, states.push(next) - 1);
          parents.push(number);
          labels.push(label);
          feeders.push([]);
        }
        if (isProgress) feeders[numbers.get(key)].push(number);
      }
    } catch (error) {
      throw error instanceof Violation
        ? new Violation(`${error.message}: ${[...wayTo(number), ...last].join(', ')}`)
        : error;
    }
  }
  const canRest = new Set(resting);
  for (const number of canRest) for (const feeder of feeders[number]) canRest.add(feeder);
  const stuck = parents.findIndex((_, number) => !canRest.has(number));
  if (stuck >= 0) throw new Violation(`a dead end: ${wayTo(stuck).join(', ')}`);
  return states.length;
}
