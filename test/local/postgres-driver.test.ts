import { replicaContract } from '../support/replica-contract.ts';
import { postgres } from '../support/stores/postgres.ts';

replicaContract(postgres);
