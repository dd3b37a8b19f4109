export const REDACTED = '[secret]';

/** A part of a longer secret that is shorter than this gives nothing away, and would match everywhere. */
export const SHORTEST_PART = 4;

/** Hides secrets in free text. Output is handled a line at a time, so each line of a secret counts as one. */
export class Redactor {
  private readonly forms = new Set<string>();
  private pattern: RegExp | undefined;

  constructor(secrets: Iterable<string> = []) {
    this.add(secrets);
  }

  add(secrets: Iterable<string>): void {
    const known = this.forms.size;
    for (const secret of secrets) {
      if (!secret.trim()) continue;
      const lines = secret.split(/[\r\n]/).filter((line) => line.trim().length >= SHORTEST_PART);
      const encoded = [JSON.stringify(secret).slice(1, -1), encodeURIComponent(Buffer.from(secret).toString())];
      for (const form of [secret, secret.trim(), ...lines, ...encoded]) this.forms.add(form);
    }
    if (this.forms.size === known) return;
    // Longest first, so that a secret which contains another is hidden whole. The mark itself is
    // among them, so that redacting twice changes nothing.
    const forms = [...this.forms, REDACTED].sort((a, b) => b.length - a.length);
    this.pattern = new RegExp(forms.map((form) => form.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')).join('|'), 'g');
  }

  text(text: string): string {
    return this.pattern ? text.replace(this.pattern, REDACTED) : text;
  }

  /** Hides secrets in every string and number of a JSON value. */
  json<T>(value: T): T {
    return JSON.parse(JSON.stringify(value), (_, item: unknown) => {
      if (typeof item === 'number' && this.forms.has(String(item))) return REDACTED;
      return typeof item === 'string' ? this.text(item) : item;
    });
  }
}
