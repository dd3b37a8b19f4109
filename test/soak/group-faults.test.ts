import { groupFaultContract } from '../support/group-fault-contract.ts';
import { hostsFor, onHosts } from '../support/groups-on-hosts.ts';
import { useLab } from '../support/on-hosts.ts';

groupFaultContract(onHosts(useLab(hostsFor({ app: 4, store: 1 }))));
