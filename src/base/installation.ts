/** Set by the bundler, in lib/build.cjs. */
declare const MUSTER_INSTALLATION: { version: string; root: string; agentFile: string };

export const installation = MUSTER_INSTALLATION;
