import type { ApolloClient } from "@apollo/client";
import { AllStatesDocument, type ChangesSubscription, type ConnectionStateFragment, type Provider } from "./generated/operations";

type State = ConnectionStateFragment;

/** An added connection has no `before`, and a removed one no `after`. */
export type Change = { name: string; before?: State["status"]; after?: State["status"]; seenAt: number };

/**
 * Stores each connection's status. A stream reports only what changes while it is open,
 * so when one starts, the tracker reads the whole list once and compares it with the stored statuses.
 */
export class ChangeTracker {
  #statesByKey = new Map<string, State>();
  #listedProviders = new Set<Provider>();
  /** The sources' states when the list was last read. */
  #sources?: string;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(private client: ApolloClient) {}

  /** Returns an event's changes. Events are processed in order, so none is applied before a pending list query. Rejects if the list cannot be read. */
  applyUpdate(update: ChangesSubscription["connectionUpdates"]): Promise<Change[]> {
    const changes = this.#queue.then(() => {
      // A stream's first event has no changes, and a provider's first response adds none.
      const sources = update.sources.map(({ state }) => state).join();
      if (update.changes.length === 0 || sources !== this.#sources) return this.#compareAll(sources);
      return update.changes.flatMap(({ kind, connection }) => this.#recordState(connection, kind === "REMOVED"));
    });
    this.#queue = changes.catch(() => (this.#sources = undefined));
    return changes;
  }

  async #compareAll(sources: string): Promise<Change[]> {
    const { data, error } = await this.client.query({ query: AllStatesDocument, fetchPolicy: "no-cache", errorPolicy: "all" });
    if (!data?.connections) throw error;

    // The connections of a failed provider are unknown, not removed.
    const respondedProviders = data.connections.sources.filter(({ fetchedAt }) => fetchedAt).map(({ provider }) => provider);
    const keys = new Set(data.connections.nodes.map(({ key }) => key));
    const removedConnections = [...this.#statesByKey.values()].filter(({ key, provider }) => respondedProviders.includes(provider) && !keys.has(key));
    const changes = [...removedConnections.flatMap((node) => this.#recordState(node, true)), ...data.connections.nodes.flatMap((node) => this.#recordState(node, false))];

    for (const provider of respondedProviders) this.#listedProviders.add(provider);
    this.#sources = sources;
    return changes;
  }

  #recordState(connection: State, removed: boolean): Change[] {
    const { key, name, provider, status } = connection;
    const [before, after] = [this.#statesByKey.get(key)?.status, removed ? undefined : status];
    if (removed) this.#statesByKey.delete(key);
    else this.#statesByKey.set(key, connection);
    return before !== after && this.#listedProviders.has(provider) ? [{ name, before, after, seenAt: Date.now() }] : [];
  }
}
