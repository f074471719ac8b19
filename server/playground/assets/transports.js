// The HTTP and WebSocket transports. Each yields results, and throws an Error whose message states the cause.
import { meros } from "./third_party/meros.js";

/** @typedef {import("@graphiql/toolkit").FetcherParams} Request */
/** @typedef {{ data?: unknown, errors?: readonly { message: string }[], hasNext?: boolean }} Result */

const endpoint = new URL("graphql", location.href).href;

// This @defer format sends no field twice. With the older format, GraphiQL's shallow merge would lose fields.
const accept = "multipart/mixed;incrementalSpec=v0.2, application/graphql-response+json, application/json;q=0.9";

// A socket is terminated after this long without a message. Pings at half this interval keep a healthy socket active.
const idleTimeoutMs = 20_000;

/**
 * @param {Request} request
 * @param {Record<string, string>} credentials
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Result>}
 */
export async function* sendOverHTTP(request, credentials, signal) {
  const response = await fetch(endpoint, {
    method: "POST",
    headers: { ...credentials, Accept: accept, "Content-Type": "application/json" },
    body: JSON.stringify(request),
    signal,
  }).catch(() => {
    throw new Error(`The gateway at ${endpoint} cannot be reached. Check that it is running, and your network.`);
  });

  try {
    const parts = await meros(response);
    if (parts instanceof Response) {
      yield parseResult(response, await response.text());
      return;
    }
    for await (const part of parts) {
      const result = /** @type {Result} */ (part.body);
      yield result;
      if (!result.hasNext) return;
    }
  } catch (error) {
    if (error instanceof NotGraphQLError) throw error;
  }
  throw new Error("The connection to the gateway closed before the response was complete. Run the operation again.");
}

class NotGraphQLError extends Error {}

/**
 * @param {Response} response
 * @param {string} body
 * @returns {Result}
 */
function parseResult({ status, statusText }, body) {
  try {
    const result = JSON.parse(body);
    if ("data" in result || Array.isArray(result.errors)) return result;
  } catch {
    // Not a JSON object, so most likely a proxy's error page.
  }
  const cause =
    status >= 502 && status <= 504
      ? "A proxy in front of the gateway got no response from it."
      : "Something in front of the gateway, such as a proxy or a sign-in page, may have responded instead.";
  throw new NotGraphQLError(`${endpoint} returned HTTP ${`${status} ${statusText}`.trim()} and no GraphQL result. ${cause}`);
}

/**
 * @param {Request} request
 * @param {Record<string, string>} credentials
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Result>}
 */
export async function* sendOverWebSocket(request, credentials, signal) {
  let idleTimer = 0;
  let timedOut = false;
  const clearIdleTimer = () => clearTimeout(idleTimer);
  const resetIdleTimer = () => {
    clearIdleTimer();
    idleTimer = setTimeout(() => {
      timedOut = true;
      client.terminate();
    }, idleTimeoutMs);
  };
  const client = graphqlWs.createClient({
    url: endpoint.replace(/^http/, "ws"),
    connectionParams: credentials,
    keepAlive: idleTimeoutMs / 2,
    // A replica that shuts down closes its sockets, and another may take over.
    shouldRetry: (event) => event instanceof CloseEvent,
    on: { connecting: resetIdleTimer, message: resetIdleTimer, closed: clearIdleTimer },
  });
  const events = client.iterate(request);
  signal.addEventListener("abort", () => events.return?.());

  try {
    yield* events;
  } catch (failure) {
    if (Array.isArray(failure)) return yield { errors: failure };
    if (timedOut) throw new Error(`The gateway sent nothing for ${idleTimeoutMs / 1000} s. It or the network may be down.`);
    if (failure instanceof CloseEvent) throw new Error(`The WebSocket was closed: ${failure.reason || `code ${failure.code}`}.`);
    // A browser does not say why a WebSocket failed to open. If HTTP fails too, its error does.
    await sendOverHTTP({ query: "{ __typename }" }, {}, signal).next();
    throw new Error(
      "The gateway responds over HTTP, but no WebSocket could be opened. A proxy in front of it must forward the Upgrade and Host headers.",
    );
  }
}
