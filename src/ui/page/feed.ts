import { useEffect, useState } from 'preact/hooks';

interface Listener<T> {
  onData(data: T): void;
  /** The server begins anew each time. */
  onOpen?(): void;
}

/** Follows one of the server's streams, and gives whether that has broken. The browser dials again by itself. */
export function useFeed<T>(path: string, parameters: Record<string, string>, listener: Listener<T>): boolean {
  const [isBroken, setBroken] = useState(false);
  const token = new URLSearchParams(location.search).get('token') ?? '';
  const url = `${path}?${new URLSearchParams({ ...parameters, token })}`;
  useEffect(() => {
    const source = new EventSource(url);
    source.onmessage = ({ data }) => listener.onData(JSON.parse(data));
    source.onerror = () => setBroken(true);
    source.onopen = () => {
      setBroken(false);
      listener.onOpen?.();
    };
    return () => source.close();
  }, [url]);
  return isBroken;
}
