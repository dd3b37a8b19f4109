import type { Chunk } from '../base/lines.ts';
import { quote } from '../transports/quote.ts';

const LARGEST_CHUNK_BYTES = 256 * 1024;

/** A script that prints the end of what a file has gained since `offset`. It leaves the file's size in `$size`. */
export const tailScript = (file: string, offset: number): string => `
size=0 from=${offset}
if [ -s ${quote(file)} ]; then size=$(wc -c <${quote(file)}); fi
[ $size -ge $from ] || from=0
skipped=$((size - from > ${LARGEST_CHUNK_BYTES} ? size - from - ${LARGEST_CHUNK_BYTES} : 0))
from=$((from + skipped))
echo $from $skipped
[ $size -eq $from ] || tail -c +$((from + 1)) ${quote(file)} 2>/dev/null | head -c $((size - from))`;

export function parseTail(output: Buffer): Chunk & { offset: number } {
  const end = output.indexOf('\n');
  const [from = 0, skippedBytes = 0] = output.toString('latin1', 0, end).split(' ').map(Number);
  const bytes = output.subarray(end + 1);
  return { bytes, skippedBytes, offset: from + bytes.length };
}
