import { replicaContract } from '../support/replica-contract.ts';
import { valkey } from '../support/stores/valkey.ts';

replicaContract(valkey);
