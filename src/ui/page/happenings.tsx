// What is wrong, what is going on, and what has been.

import type { Alarm, Status } from '../../../lib/index.js';
import { holdupText } from '../../base/holdup.ts';
import { whereOf } from '../../base/where.ts';
import type { Moment } from '../picture.ts';
import { Age, Badge, Panel, Some } from './parts.tsx';

const MOST_SHOWN = 8;

export function Alarms({ alarms }: { alarms: Alarm[] }) {
  if (alarms.length === 0) return null;
  return (
    <Panel title="Alarms">
      <Some items={alarms} most={MOST_SHOWN}>
        {({ kind, severity, message }) => (
          <>
            <Badge tone={severity === 'critical' ? 'bad' : 'busy'}>{kind.replaceAll('_', ' ')}</Badge> {message}
          </>
        )}
      </Some>
    </Panel>
  );
}

export function Change({ status: { change, services } }: { status: Status }) {
  const holdups = services.flatMap(({ name, group }) => (group?.holdups ?? []).map((holdup) => ({ name, holdup })));
  if (!change && holdups.length === 0) return null;
  return (
    <Panel title="Change in progress">
      {change && (
        <>
          <p>
            {change.user}@{change.host} has been running <b>{change.verb}</b> for <Age since={change.since} />. Steps
            ended: {change.done}.
          </p>
          <Some items={change.steps} most={MOST_SHOWN}>
            {({ action, service, node, detail, started }) => (
              <>
                <Badge tone="busy">{action}</Badge> <b>{whereOf({ service, node })}</b> for <Age since={started} />{' '}
                <span class="faint">{detail}</span>
              </>
            )}
          </Some>
        </>
      )}
      <Some items={holdups} most={MOST_SHOWN}>
        {({ name, holdup }) => (
          <>
            <Badge tone={holdup.failures > 0 || holdup.heartbeat !== 'alive' ? 'bad' : 'busy'}>held up</Badge>{' '}
            <b>{name}</b>: {holdupText(holdup)}
            {holdup.output.length > 0 && <pre>{holdup.output.join('\n')}</pre>}
          </>
        )}
      </Some>
    </Panel>
  );
}

const CLOCK = new Intl.DateTimeFormat(undefined, {
  month: 'short',
  day: 'numeric',
  hour: '2-digit',
  minute: '2-digit',
  second: '2-digit',
  hourCycle: 'h23',
});

export function Timeline({ moments }: { moments: Moment[] }) {
  return (
    <Panel title="Timeline">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, which takes the focus by keyboard */}
      <ol class="timeline" tabIndex={0}>
        {moments.map(({ time, what, where, detail, tone }, index) => (
          <li key={index}>
            <time class="faint" dateTime={time} title={time}>
              {CLOCK.format(new Date(time))}
            </time>{' '}
            <Badge tone={tone}>{what}</Badge> <b>{where}</b>
            <small title={detail}>{detail}</small>
          </li>
        ))}
      </ol>
    </Panel>
  );
}
