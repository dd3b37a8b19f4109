// The parts of a state. Equal parts are one object with a number, so what follows from each is worked out once.

class Part {
  #number;
  #results;

  constructor(value, number) {
    Object.assign(this, value);
    this.#number = number;
  }

  get number() {
    return this.#number;
  }

  /** `compute` is called once for each key. */
  once(key, compute) {
    this.#results ??= new Map();
    let result = this.#results.get(key);
    if (result === undefined) {
      result = compute() ?? null;
      this.#results.set(key, result);
    }
    return result;
  }
}

/** Gives a function from a plain value to the one part that equals it. The value must not change afterwards. */
export function parts() {
  const [numbers, spelled, known] = [new Map(), new WeakMap(), new Map()];
  const numberOf = (text) => numbers.get(text) ?? numbers.set(text, numbers.size).size - 1;
  const spell = (value) => {
    let text = Array.isArray(value) ? '[' : '{';
    for (const key of Object.keys(value).sort()) {
      if (value[key] !== undefined) text += `${numberOf(key)}${briefly(value[key])}`;
    }
    return text;
  };
  const briefly = (value) => {
    if (typeof value === 'string') return `'${numberOf(value)},`;
    if (typeof value !== 'object' || value === null) return `=${value},`;
    if (value instanceof Part) return `#${value.number},`;
    if (!spelled.has(value)) spelled.set(value, `@${numberOf(spell(value))},`);
    return spelled.get(value);
  };
  return (value) => {
    if (!value || value instanceof Part) return value;
    const text = spell(value);
    return known.get(text) ?? known.set(text, new Part(value, known.size)).get(text);
  };
}
