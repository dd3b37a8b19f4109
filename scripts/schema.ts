import { writeFileSync } from 'node:fs';
import { jsonSchema } from '../src/plan/schema.ts';

writeFileSync(new URL('../schema/muster.schema.json', import.meta.url), `${JSON.stringify(jsonSchema(), null, 2)}\n`);
