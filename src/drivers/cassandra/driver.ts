import type { Driver } from '../interface.ts';
import { join } from './join.ts';
import { launch } from './launch.ts';
import { leave } from './leave.ts';
import type { Member } from './member.ts';
import { probe } from './probe.ts';
import { remove } from './remove.ts';
import { keepCurrent } from './standing.ts';
import { Task } from './task.ts';
import { tidy } from './tidy.ts';

export const createDriver = (member: Member): Driver => ({
  oneAtATime: true,
  launch: () => launch(member),
  probe: (signal) => probe(member, signal),
  startup: (hook) => keepCurrent(new Task(member, hook)),
  changing: (hook) => keepCurrent(new Task(member, hook)),
  joining: (hook) => join(new Task(member, hook)),
  configReady: (hook) => tidy(new Task(member, hook)),
  stable: (hook) => keepCurrent(new Task(member, hook)),
  leaving: (hook) => leave(new Task(member, hook)),
  cleanup: (hook) => remove(new Task(member, hook), hook.failed),
});
