import { replicaContract } from '../support/replica-contract.ts';
import { tarantool } from '../support/stores/tarantool.ts';

replicaContract(tarantool);
