// Finds out whether a node is in the ring, when a join or a leave was cut off or its data was adopted.

import { recall, remember, storageOf } from './member.ts';
import type { Info } from './reports.ts';
import { isSettled, neighboursIn } from './seeds.ts';
import { claimStorage, hasData } from './storage.ts';
import type { Task } from './task.ts';

/** Stops the server, and keeps it from starting. */
export async function stayOut(task: Task): Promise<void> {
  remember(task.member, { phase: 'out' });
  await task.restart();
}

/** Starts the server so that it can be asked, and cannot join. */
export async function startUnsure(task: Task): Promise<void> {
  remember(task.member, { phase: 'unsure' });
  await task.restart();
}

/**
 * A decommission is left to end. If it were stopped, the node could give up its tokens after its gossip
 * has ceased, and the ring would never hear of it.
 */
export async function infoAtRest(task: Task): Promise<Info> {
  await task.until(async () => ((await task.info()).isDecommissioning ? 'the decommission to end' : undefined));
  return task.info();
}

/** Has a node that owns tokens serve again. A restart also takes back a decommission that failed. */
export async function resume(task: Task, { hostId, isGossiping, hasDecommissionFailed }: Info): Promise<void> {
  remember(task.member, { phase: 'in', hostId });
  if (!isGossiping || hasDecommissionFailed) await task.restart();
  await task.untilServing();
}

/** Brings the seeds up to date, and takes up the data of a member that became `normal` without joining. */
export async function keepCurrent(task: Task): Promise<void> {
  const { member, hook } = task;
  const isNormal = hook.view.members.some((each) => each.id === member.self.id && isSettled(each));
  if (!recall(member) && isNormal) await adopt(task);
  const memory = recall(member);
  // `joining` restarts a bootstrap if the failed members differ from those that it was started with.
  if (!memory || memory.phase === 'joining') return;
  remember(member, neighboursIn(hook.view, member.self.id));
  if (memory.phase === 'unsure' && isNormal) {
    const info = await infoAtRest(task);
    if (!info.ownsTokens) throw new Error(`the data in ${storageOf(member)} is not that of a node in a ring`);
    await resume(task, info);
  }
  const hostId = recall(member)?.hostId;
  if (hostId) hook.publish({ hostId });
}

async function adopt(task: Task): Promise<void> {
  const { member } = task;
  if (!hasData(member))
    throw new Error(`${storageOf(member)} has no data to adopt: set "data_dir", or mark the member failed`);
  claimStorage(member);
  await startUnsure(task);
}
