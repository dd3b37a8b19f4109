import { groupContract } from '../support/group-contract.ts';
import { hostsFor, onHosts } from '../support/groups-on-hosts.ts';
import { useLab } from '../support/on-hosts.ts';

groupContract(onHosts(useLab(hostsFor({ app: 4, edge: 1, store: 1 }))));
