import { useEffect, useState, type ReactNode } from "react";
import type { Outage } from "./client";
import type { OverviewSubscription } from "./generated/operations";
import { providerLabels, sourceLabels, formatTime } from "./labels";

type Source = NonNullable<OverviewSubscription["live"]["connections"]>["sources"][number];

/** Shows each source's state, so that a stale or partial list is not mistaken for a current and complete one. */
export function Sources({ sources, outage, children }: { sources: Source[]; outage: Outage | null; children: ReactNode }) {
  return (
    <section className="sources wide" aria-label="Sources">
      {children}
      <span className="badge" data-tone={outage ? "FAILED" : "FRESH"} role="status">{outage ? "Not live" : "Live"}</span>
      {sources.map(({ provider, state, fetchedAt }) => (
        <span key={provider} className="badge" data-tone={outage ? undefined : state}>
          {providerLabels[provider]}: {outage && fetchedAt ? `as of ${formatTime(fetchedAt)}` : sourceLabels[state]}
        </span>
      ))}
      {outage?.since && <p className="notice">This page was last live <Age since={outage.since} />. Reconnecting…</p>}
      {sources.map(
        ({ provider, state, fetchedAt, error }) =>
          error && (
            <p key={provider} role="alert" data-tone={state}>
              {error.message} {fetchedAt ? `Showing data from ${formatTime(fetchedAt)}.` : "Its connections are missing below."}
            </p>
          ),
      )}
    </section>
  );
}

function Age({ since }: { since: number }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  const seconds = Math.round((now - since) / 1000);
  return seconds < 120 ? `${seconds} s ago` : `${Math.floor(seconds / 60)} min ago`;
}
