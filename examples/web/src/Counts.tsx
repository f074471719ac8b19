import type { ConnectionStatus } from "./generated/operations";
import { statuses, statusLabels } from "./labels";

const fields = {
  CONNECTED: "connected",
  NEEDS_ATTENTION: "needsAttention",
  NOT_CONNECTED: "notConnected",
  UNKNOWN: "unknown",
} as const;

type Counted = Record<(typeof fields)[ConnectionStatus], number>;

/** While a provider is missing, a count is only a lower bound, and 0 must not imply that there are no problems. */
export function Counts({ counts, partial }: { counts?: Counted; partial: boolean }) {
  function formatCount(count?: number) {
    if (count === undefined || (partial && count === 0)) return <span className="muted">Not known</span>;
    return partial ? `At least ${count}` : count;
  }
  return (
    <dl className="counts wide">
      {statuses.map((status) => (
        <div key={status} className="card" data-tone={status}>
          <dt>{statusLabels[status]}</dt>
          <dd>{formatCount(counts?.[fields[status]])}</dd>
        </div>
      ))}
    </dl>
  );
}
