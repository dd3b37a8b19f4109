// Runs some members of a group until they have all joined and its input ends: members.mjs STORE FIRST COUNT

import { Peer } from '../../lib/index.js';

const [store, first, count] = process.argv.slice(2);
const nothing = async () => {};
const plugin = { startup: nothing, changing: nothing, joining: nothing, configReady: nothing, stable: nothing };
const peers = Array.from({ length: Number(count) }, (_, index) => {
  const id = `member-${Number(first) + index}`;
  return new Peer({ store, clusterKey: 'bench', group: 'ring', id, address: id, plugin });
});
await Promise.all(peers.map((peer) => peer.join()));
console.log('joined');
process.stdin.on('end', () => process.exit()).resume();
