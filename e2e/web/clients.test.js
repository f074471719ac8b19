// Apollo Client and urql, set up as docs/frontends.md says.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { EventEmitter, on } from "node:events";
import { test } from "node:test";
import { ApolloClient, HttpLink, InMemoryCache, gql } from "@apollo/client";
import { Defer20220824Handler, GraphQL17Alpha9Handler } from "@apollo/client/incremental";
import { BatchHttpLink } from "@apollo/client/link/batch-http";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
import { RetryLink } from "@apollo/client/link/retry";
import { Client, cacheExchange, fetchExchange } from "@urql/core";
import { retryExchange } from "@urql/exchange-retry";
import { createClient as createSSEClient } from "graphql-sse";
import { simulated, startGateway } from "./support/gateway.js";
import { startProxy } from "./support/proxy.js";

const headers = { Authorization: `Bearer ${simulated.reasonKey}` };

const apollo = (link, options) => new ApolloClient({ link, cache: new InMemoryCache(), ...options });
const urql = (url, options) => new Client({ url, exchanges: [cacheExchange, fetchExchange], fetchOptions: { headers }, ...options });

/** Returns a function that waits for the next result that matches a predicate, and throws what `start` reports as an error. */
function watchResults(t, start) {
  const emitter = new EventEmitter();
  const queue = on(emitter, "next");
  t.after(start({ next: (result) => emitter.emit("next", result), error: (error) => emitter.emit("error", error) }));
  return async (expected = () => true) => {
    for (;;) {
      const [result] = (await queue.next()).value;
      if (expected(result)) return result;
    }
  };
}

const fromApollo = (observable) => (observer) => {
  const subscription = observable.subscribe(observer);
  return () => subscription.unsubscribe();
};
const fromUrql = (source) => (observer) => source.subscribe(observer.next).unsubscribe;

/** Runs a gateway in front of the simulator, whose plugin settings wait until `release` is called. */
async function startGatewayWithHeldSettings(t) {
  const simulator = await startGateway("simulate");
  t.after(simulator.stop);
  const providers = await startProxy(t, simulator.url);
  let release;
  const released = new Promise((resolve) => (release = resolve));
  providers.hold = (path) => path.includes("/plugins/") && released;
  const gateway = await startGateway("--reason-url", providers.url, "--turnzero-url", providers.url);
  t.after(gateway.stop);
  return { gateway, release };
}

// Fragments in a list, nested, and overlapping with each other and with the first part. One plugin is unknown.
const deferred = `query Settings {
  organization {
    id
    name
    reasons {
      id
      ... @defer {
        name
        linear: pluginSettings(slug: "linear") { id mode ... @defer { reason { id sentry: pluginSettings(slug: "sentry") { id excluded } } } }
        unknown: pluginSettings(slug: "no-such-plugin") { id }
      }
    }
    ...Matrix @defer(label: "matrix")
  }
}
fragment Matrix on Organization {
  name
  reasons { id linear: pluginSettings(slug: "linear") { id slug } }
  pluginSettings(slugs: ["plugin-0", "plugin-1"]) { id mode }
}`;
const plain = deferred.replace(/@defer(\(.*\))?/g, "");

const watchWith = (Handler) => (url, query) => (observer) => {
  const client = apollo(new HttpLink({ uri: url, headers }), { incrementalHandler: new Handler() });
  return fromApollo(client.watchQuery({ query: gql(query), errorPolicy: "all" }))({
    ...observer,
    next: ({ data, loading, error }) => observer.next({ data, done: !loading, errors: error?.errors ?? error }),
  });
};
const watchers = {
  "Apollo Client with Defer20220824Handler": watchWith(Defer20220824Handler),
  "Apollo Client with GraphQL17Alpha9Handler": watchWith(GraphQL17Alpha9Handler),
  urql: (url, query) => (observer) =>
    fromUrql(urql(url).query(query, {}))({
      next: ({ data, hasNext, error }) => observer.next({ data, done: !hasNext, errors: error?.networkError ?? error?.graphQLErrors }),
    }),
};

for (const [name, watch] of Object.entries(watchers)) {
  test(`${name} shows the first part while the settings are blocked, and merges the rest`, async (t) => {
    const { gateway, release } = await startGatewayWithHeldSettings(t);
    const next = watchResults(t, watch(gateway.endpoint, deferred));
    const first = await next(({ data, done }) => data || done);
    assert.equal(first.done, false);
    assert.equal(first.data.organization.name, "Example Works");
    assert.ok(!("pluginSettings" in first.data.organization) && !("linear" in first.data.organization.reasons[0]));

    release();
    const merged = await next(({ done }) => done);
    const undeferred = await watchResults(t, watch(gateway.endpoint, plain))(({ done }) => done);
    assert.equal(undeferred.data.organization.pluginSettings.length, 20);
    assert.deepEqual(merged.data, undeferred.data);
    const formatErrors = ({ errors }) => errors.map(({ path, extensions }) => `${extensions.code} at ${path}`).sort();
    assert.equal(formatErrors(undeferred).length, 10);
    assert.deepEqual(formatErrors(merged), formatErrors(undeferred));

    const warm = await watchResults(t, watch(gateway.endpoint, deferred))(({ done }) => done);
    assert.deepEqual(warm.data, undeferred.data);
  });
}

test("Apollo's batch link gets each operation's result from one request", async (t) => {
  const gateway = await startGateway("--demo", "--max-aliases=3");
  t.after(gateway.stop);
  let requests = 0;
  const client = apollo(new BatchHttpLink({ uri: gateway.endpoint, batchMax: 20, fetch: (...args) => (requests++, fetch(...args)) }));
  const sendQueries = (...queries) => Promise.all(queries.map((query) => client.query({ query: gql(query), errorPolicy: "all", fetchPolicy: "no-cache" })));

  const [named, invalid, counted] = await sendQueries("{ organization { id name } }", "{ nothing }", "{ connections { totalCount } }");
  assert.equal(requests, 1);
  assert.equal(named.data.organization.name, "Example Works");
  assert.equal(invalid.error.errors[0].extensions.code, "GRAPHQL_VALIDATION_FAILED");
  assert.ok(counted.data.connections.totalCount > 0);

  for (const { error } of await sendQueries("{ organization { a: id b: id } }", "{ organization { c: id d: id } }")) {
    assert.equal(error.errors[0].extensions.code, "TOO_COSTLY");
  }
});

const updates = "subscription { connectionUpdates { connections { key status } changes { kind } } }";
const retrying = retryExchange({ maxNumberAttempts: Infinity, initialDelayMs: 50, maxDelayMs: 200 });
const urqlSubscriber = (accept) => (url) =>
  fromUrql(
    urql(url, {
      fetchSubscriptions: true,
      exchanges: [cacheExchange, retrying, fetchExchange],
      fetchOptions: { headers: { ...headers, ...accept } },
    }).subscription(updates, {}),
  );
const subscribers = {
  "Apollo Client over multipart": (uri) => {
    const retry = new RetryLink({ attempts: { max: Infinity }, delay: { initial: 50, max: 200 } });
    return fromApollo(apollo(retry.concat(new HttpLink({ uri, headers }))).subscribe({ query: gql(updates) }));
  },
  "urql over SSE": urqlSubscriber(),
  "urql over multipart": urqlSubscriber({ Accept: "multipart/mixed" }),
  "graphql-sse": (url) => (observer) => {
    const client = createSSEClient({ url, headers, retryAttempts: Infinity, retry: () => new Promise((resolve) => setTimeout(resolve, 100)) });
    return client.subscribe({ query: updates }, { ...observer, complete() {} });
  },
};

test("subscriptions get changes, and reconnect when their replica shuts down", async (t) => {
  // Heartbeats are due before the first event, which takes two calls.
  const providers = await startGateway("simulate", "--health-change=300ms", "--latency=300ms");
  const flags = ["--reason-url", providers.url, "--turnzero-url", providers.url, "--cache-ttl=1s", "--keepalive=500ms"];
  let gateway = await startGateway(...flags);
  const streams = Object.entries(subscribers).map(([name, subscribe]) => [name, watchResults(t, subscribe(gateway.endpoint))]);
  const withoutRetry = watchResults(t, fromUrql(urql(gateway.endpoint, { fetchSubscriptions: true }).subscription(updates, {})));
  t.after(() => Promise.all([gateway.stop(), providers.stop()]));
  const waitForEach = async (expected) => {
    for (const [name, next] of streams) {
      await next(({ data, error }) => {
        assert.ifError(error);
        assert.ok(data.connectionUpdates.connections.length > 0, name);
        return expected(data.connectionUpdates);
      });
    }
  };
  await waitForEach(({ changes }) => changes.length > 0);
  assert.ifError((await withoutRetry()).error);

  await gateway.stop();
  const { error } = await withoutRetry(({ hasNext }) => !hasNext);
  assert.ok(error?.networkError, "urql's subscription ended silently");

  // Only the next replica lists exactly three connections.
  const fewer = await startGateway("simulate", "--services=3", "--connections-per-service=1");
  t.after(fewer.stop);
  gateway = await startGateway("--reason-url", fewer.url, "--turnzero-url", fewer.url, "--listen", new URL(gateway.url).host);
  await waitForEach(({ connections }) => connections.length === 3);
});

test("Apollo Client learns why a multipart subscription was ended", async (t) => {
  const gateway = await startGateway("--demo");
  t.after(gateway.stop);
  const client = apollo(new HttpLink({ uri: gateway.endpoint, headers: { Authorization: "Bearer reason_unknown" } }));
  const { error } = await watchResults(t, fromApollo(client.subscribe({ query: gql(updates) })))();
  assert.equal(error.errors[0].extensions.code, "UNAUTHENTICATED");
});

test("Apollo Client sends a query's text once and then its hash by GET, and normalises connections on their key", async (t) => {
  const gateway = await startGateway("--demo");
  t.after(gateway.stop);
  const methods = [];
  const record = (url, options) => (methods.push(options.method), fetch(url, options));
  const sha256 = (text) => createHash("sha256").update(text).digest("hex");
  const link = new PersistedQueryLink({ sha256, useGETForHashedQueries: true }).concat(new HttpLink({ uri: gateway.endpoint, headers, fetch: record }));
  const cache = new InMemoryCache({
    possibleTypes: { Connection: ["ServiceConnection", "TurnZeroConnection"] },
    typePolicies: { Connection: { keyFields: ["key"] } },
  });
  const sendQueries = () => apollo(link, { cache }).query({ query: gql("{ connections(first: 1) { nodes { id key } } }"), fetchPolicy: "network-only" });

  await sendQueries();
  const [connection] = (await sendQueries()).data.connections.nodes;
  assert.deepEqual(methods, ["GET", "POST", "GET"]);
  assert.equal(cache.extract()[`${connection.__typename}:${JSON.stringify({ key: connection.key })}`].id, connection.id);
});
