import { Unreachable } from '../../src/base/errors.ts';

const CATCH_UP_MS = 300;
const quorumOf = (voters) => Math.floor(voters.length / 2) + 1;

/**
 * Stands in for etcd. Unlike etcd it refuses no change, so only Muster's own guards protect it, and it
 * notes in `breaches` whatever they let through.
 */
export class Replicas {
  /** By service. Each has `seats`, a `leader` and `users`. */
  clusters = new Map();
  breaches = [];
  ids = 0;

  constructor(cloud) {
    this.cloud = cloud;
  }

  /** The member whose server runs in a seat. */
  holderOf(service, seat) {
    const { cloud } = this;
    const holds = (member) => member.seat === seat && member.process && !member.process.isBad && member.token;
    return cloud.membersOf(service).find((member) => holds(member) && !cloud.machineNamed(member.node).isCutOff);
  }

  isUp(service, seat) {
    const holder = this.holderOf(service, seat);
    return holder !== undefined && this.cloud.clock.now() >= holder.process.startedMs + CATCH_UP_MS;
  }

  /** It elects one if it has to, and can. */
  leaderOf(service) {
    const cluster = this.clusters.get(service);
    const voters = cluster?.seats.filter(({ isVoter }) => isVoter) ?? [];
    const up = voters.filter((seat) => this.isUp(service, seat));
    if (up.length < quorumOf(voters)) return undefined;
    if (!up.includes(cluster.leader)) cluster.leader = up.at(-1);
    return cluster.leader;
  }

  /** Until it has a second member or a client, a founding can be given up at no cost. */
  isInUse(service) {
    const { seats = [], users = new Set() } = this.clusters.get(service) ?? {};
    return !this.isGivenUp && (seats.length > 1 || users.size > 1);
  }

  /** Runs an act of Muster's on a member, and judges what it did to the member's cluster. */
  judged(what, member, act) {
    const { service, node, seat } = member ?? {};
    const [leader, cluster] = [this.leaderOf(service), this.clusters.get(service)];
    const isSeated = cluster?.seats.includes(seat) && this.isInUse(service);
    const voters = cluster?.seats.filter(({ isVoter }) => isVoter);
    const result = act();
    if (!leader || !isSeated) return result;
    if (what === 'stop') this.breaches.push(`${node} was stopped while it had a seat`);
    else if (!this.leaderOf(service) && voters.length > 2) this.breaches.push(`a ${what} of ${node} cost the quorum`);
    return result;
  }

  obey(member, { kind, token }) {
    const { service, address, node } = member ?? {};
    if (kind === 'halt')
      return this.judged('stop', member, () => void Object.assign(member ?? {}, { token: undefined }));
    if (kind === 'retire' || member.token === token) return;
    if (kind === 'found' && this.isInUse(service)) this.breaches.push(`${service} was founded twice`);
    const earlier = this.clusters.get(service);
    if (kind === 'join') member.seat = earlier.seats.find((seat) => seat.address === address && !seat.name);
    else {
      member.seat = { id: kind === 'revive' ? member.seat.id : `s${++this.ids}`, address, isVoter: true };
      const users = new Set(kind === 'revive' || kind === 'rebuild' ? earlier.users : []);
      this.clusters.set(service, { seats: [member.seat], users });
    }
    member.seat.name = node;
    member.token = token;
    member.process.startedMs = this.cloud.clock.now();
  }

  admin(service, { addresses }, effect) {
    const cluster = () => this.clusters.get(service);
    const change = (act) =>
      effect(() => {
        if (!this.leaderOf(service)) throw new Unreachable('transient', 'no leader');
        act(cluster());
        if (!this.leaderOf(service)) this.breaches.push(`a change of "${service}" cost the quorum`);
      }, 10);
    const find = ({ id }) => cluster().seats.find((seat) => seat.id === id);
    return {
      view: async () => {
        const answers = (seat) => addresses().includes(seat.address) && this.isUp(service, seat);
        if (!cluster()?.seats.some((seat) => seat.isVoter && answers(seat)))
          throw new Unreachable('transient', 'no answer');
        const seats = cluster().seats.map((seat) => {
          const isUp = answers(seat);
          return { name: '', ...seat, url: `https://${seat.address}`, isUp, position: isUp ? 1 : undefined };
        });
        return { leader: this.leaderOf(service)?.id, seats, alarms: [] };
      },
      add: (_, { address }) =>
        change(({ seats }) => {
          if (seats.some(({ isVoter }) => !isVoter)) this.breaches.push('two learners at once');
          if (seats.some((seat) => seat.address === address)) this.breaches.push('two seats at one address');
          if (seats.some((seat) => !this.isUp(service, seat)))
            this.breaches.push('a learner was added beside a dead voter');
          seats.push({ id: `s${++this.ids}`, address, isVoter: false });
        }),
      promote: (_, seat) => change(() => Object.assign(find(seat), { isVoter: true })),
      transfer: (_, seat) => change((each) => Object.assign(each, { leader: find(seat) })),
      remove: (_, seat) =>
        change((each) => {
          if (each.leader === find(seat)) this.breaches.push(`${seat.name} was removed while it led`);
          each.seats = each.seats.filter(({ id }) => id !== seat.id);
        }),
      secure: (user) => change(({ users }) => users.add(user)),
      admit: (user) => change(({ users }) => users.add(user)),
      dismiss: (user) => change(({ users }) => users.delete(user)),
      close() {},
    };
  }

  /** Its certificates are their own serial numbers. */
  issuer = {
    createAuthority: async () => ({ cert: `authority-${++this.ids}`, key: 'authority-key' }),
    issue: async () => ({ serial: `serial-${++this.ids}`, cert: `serial-${this.ids}`, key: `/key-${this.ids}` }),
    revocationList: async (_, serials) => serials.join(),
  };
}
