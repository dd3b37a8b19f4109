/** A no-op leaves no sign of having run, so the warm-up runs these instead, to show that a tool does the whole job. */
export const REHEARSAL_COMMANDS = { boot: 'touch /tmp/boot', ready: 'touch /tmp/ready' };

export async function checkRehearsal(tiers) {
  let previousTierReadyAt = 0;
  for (const { hosts } of tiers) {
    const marks = await Promise.all(hosts.map(readMarks));
    for (const { host, bootAt, readyAt } of marks) {
      if (bootAt < previousTierReadyAt) throw new Error(`${host.name} booted before the previous tier was ready`);
      if (readyAt < bootAt) throw new Error(`${host.name} was ready before it booted`);
    }
    previousTierReadyAt = Math.max(...marks.map(({ readyAt }) => readyAt));
  }
}

async function readMarks(host) {
  const [bootAt, readyAt] = (await host.sh('stat -c %.6Y /tmp/boot /tmp/ready')).split('\n').map(Number);
  return { host, bootAt, readyAt };
}
