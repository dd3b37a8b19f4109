import { spawnSync } from 'node:child_process';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { TOOLS } from './tools.ts';

export const under = (limit) => ({ words: 'under', limit, isMet: (value) => value < limit });
export const over = (limit) => ({ words: 'over', limit, isMet: (value) => value > limit });
export const atMost = (limit) => ({ words: 'at most', limit, isMet: (value) => value <= limit });
export const atLeast = (limit) => ({ words: 'at least', limit, isMet: (value) => value >= limit });

export function describeSetting(tools) {
  const hardware = `${availableParallelism()} x ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB`;
  const versions = [...new Set([...tools, 'node'])].map((tool) => `${tool} ${versionOf(tool)}`);
  return `${hardware}, Linux ${release()}\n${versions.join(', ')}`;
}

function versionOf(tool) {
  const options = { encoding: 'utf8', env: { ...process.env, LC_ALL: 'C.UTF-8' } };
  const { stdout, stderr } = spawnSync(TOOLS[tool], [tool === 'ssh' ? '-V' : '--version'], options);
  return `${stdout}${stderr}`.match(/\d+\.\d[\w.]*/)?.[0] ?? 'unknown';
}

/** A contender may have a `targetMs` for its median. A ratio is `{ of, to, target? }`, between two medians. */
export function report(name, { title, rounds, contenders, ratios }, timesMs) {
  const timeRows = contenders
    .filter((contender) => timesMs.has(contender.name))
    .map(({ name, targetMs }) => {
      const times = timesMs.get(name);
      const range = `(${duration(Math.min(...times))} - ${duration(Math.max(...times))})`;
      return [name, duration(median(times)), range, ...verdict(targetMs, median(times), duration)];
    });
  const ratioRows = ratios
    .filter(({ of, to }) => timesMs.has(of) && timesMs.has(to))
    .map(({ of, to, target }) => {
      const ratio = median(timesMs.get(of)) / median(timesMs.get(to));
      return [`${of} / ${to}`, `${ratio.toFixed(2)} x`, '', ...verdict(target, ratio, (limit) => `${limit} x`)];
    });
  return `${name}: ${title}\n${table([['', `median of ${rounds}`, '(min - max)', 'target'], ...timeRows, ...ratioRows])}`;
}

function verdict(target, value, format) {
  return target ? [`${target.words} ${format(target.limit)}`, target.isMet(value) ? 'met' : 'MISSED'] : [];
}

function median(values) {
  const sorted = values.toSorted((left, right) => left - right);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(2)} s`);

function table(rows) {
  const width = (column) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const pad = (cell, column) => (column === 1 ? cell.padStart(width(column)) : cell.padEnd(width(column)));
  return rows.map((row) => `  ${row.map(pad).join('  ')}`.trimEnd()).join('\n');
}
