import { ApolloClient, InMemoryCache, makeVar, type ReactiveVar } from "@apollo/client";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { createClient } from "graphql-ws";

const gatewayUrl = new URL(import.meta.env.VITE_GATEWAY_URL ?? "http://127.0.0.1:8080/graphql", location.href).href;

// A network failure does not close the socket, so the page sends pings, and closes a socket that is idle for idleTimeoutMs.
const pingIntervalMs = 8000;
const idleTimeoutMs = 2 * pingIntervalMs;
const normalClosure = 1000;

/** `since` is the time of the gateway's last message. If there was none, `advice` says what to check. */
export type Outage = { since?: number; advice?: string };

/** The state of one set of credentials, so that a socket that closes late cannot change the next session's state. */
export type Session = { id: number; signedIn: boolean; client: ApolloClient; outage: ReactiveVar<Outage | null> };

let sessionCount = 0;

/** The socket opens with the first subscription, and closes after the last. */
export function createSession(headers: Record<string, string>): Session {
  const outage = makeVar<Outage | null>(null);
  let lastMessageAt: number | undefined;
  let idleTimer = 0;

  function resetIdleTimer() {
    clearTimeout(idleTimer);
    idleTimer = setTimeout(() => socket.terminate(), idleTimeoutMs);
  }

  const socket = createClient({
    url: gatewayUrl.replace(/^http/, "ws"),
    // A browser cannot set headers on a WebSocket, so they go in connection_init.
    connectionParams: headers,
    // Replicas restart. The first event after reconnecting contains the complete result.
    shouldRetry: () => true,
    retryAttempts: Infinity,
    retryWait: () => new Promise((resolve) => setTimeout(resolve, 1000 + Math.random() * 4000)),
    keepAlive: pingIntervalMs,
    on: {
      connecting: resetIdleTimer,
      message() {
        lastMessageAt = Date.now();
        resetIdleTimer();
      },
      async closed(event) {
        clearTimeout(idleTimer);
        if (event instanceof CloseEvent && event.code === normalClosure) return;
        const advice = lastMessageAt ? undefined : await diagnoseFailure();
        if (!lastMessageAt) outage({ advice });
        else if (!advice && !outage()?.since) outage({ since: lastMessageAt });
      },
    },
  });

  const client = new ApolloClient({ link: new GraphQLWsLink(socket), cache: new InMemoryCache() });
  return { id: ++sessionCount, signedIn: Object.keys(headers).length > 0, client, outage };
}

/** A browser does not say why a WebSocket failed, so this tries HTTP. A "no-cors" request succeeds from any origin. */
async function diagnoseFailure(): Promise<string> {
  const probe = (mode: RequestMode) =>
    fetch(`${gatewayUrl}?query={__typename}`, { mode, cache: "no-store", signal: AbortSignal.timeout(pingIntervalMs) }).catch(() => null);

  const response = await probe("cors");
  if (response && response.status !== 404 && response.status < 500) {
    return `The gateway at ${gatewayUrl} answers, but not over WebSocket. Let WebSockets through the proxy in front of it.`;
  }
  if (!response && (await probe("no-cors"))) {
    return `This page may not read ${gatewayUrl}. Start the gateway with --cors-origin ${location.origin}. If it has that, check the address and any proxy.`;
  }
  return `No gateway answers at ${gatewayUrl}. Start it, or set VITE_GATEWAY_URL to its address.`;
}
