const PAUSE_MS = 50;
const KILL_PATIENCE_MS = 10_000;

/**
 * Defines `reap TAG PAUSES [FOLDER]`, which ends every process that carries the tag, and fails if one
 * remains. They get SIGTERM, and SIGKILL after that many pauses.
 *
 * Redis and nginx overwrite their environment, and with it the tag. So a process that works in or prints to
 * FOLDER counts as well, unless it has a terminal: that one is an operator's.
 */
export const REAP = `
tagged() {
  grep -lsF "[$1]" /proc/[0-9]*/environ | cut -d/ -f3
  [ -z "$2" ] || QUOTING_STYLE=literal ls -l /proc/[0-9]*/cwd /proc/[0-9]*/fd/1 2>/dev/null | grep -F " -> $2/" |
    sed 's| -> .*||; s|.*/proc/||; s|/.*||' | while read -r pid; do
      { read -r stat <"/proc/$pid/stat"; } 2>/dev/null || continue
      set -- \${stat##*') '}
      [ "$5" != 0 ] || echo "$pid"
    done
}
reap() {
  pauses=0
  while pids=$(tagged "$1" "$3" | sort -u); [ -n "$pids" ]; do
    if [ $pauses -gt $(($2 + ${KILL_PATIENCE_MS / PAUSE_MS})) ]; then echo processes $pids survive SIGKILL; return 1; fi
    if [ $pauses -ge "$2" ]; then kill -KILL $pids; elif [ $pauses = 0 ]; then kill -TERM $pids; fi 2>/dev/null || :
    pauses=$((pauses + 1))
    sleep ${PAUSE_MS / 1000}
  done
}`;

export const pausesIn = (durationMs: number): number => Math.ceil(durationMs / PAUSE_MS);
