import { Document, isScalar, visit } from 'yaml';

/** Stands for a reference to the environment, where any other text is literal. */
export class FromEnvironment {
  readonly variable: string;

  constructor(variable: string) {
    this.variable = variable;
  }
}

/** A plan's text. Lists of scalars take one line, and so do maps that are deep and short. */
export function planText(plan: object): string {
  const spelt = (_: unknown, value: unknown) => {
    if (value instanceof FromEnvironment) return `\${env.${value.variable}}`;
    return typeof value === 'string' ? value.replaceAll('${', () => '$${') : value;
  };
  const document = new Document(plan, spelt, { aliasDuplicateObjects: false });
  visit(document, {
    Seq(_, list) {
      list.flow = true;
    },
    Map(_, map, path) {
      const isEntry = path.some(
        (node) => 'key' in node && isScalar(node.key) && /^(instances|nodes)$/.test(`${node.key}`),
      );
      map.flow = isEntry && map.items.every(({ value }) => isScalar(value));
    },
  });
  return document.toString({ lineWidth: 120 });
}
