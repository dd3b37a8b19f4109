/** Set by the bundler, in lib/bundle.js. */
declare const MUSTER_INSTALLATION: { version: string; root: string; agentFile: string };

export const installation = MUSTER_INSTALLATION;
