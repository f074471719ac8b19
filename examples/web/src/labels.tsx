import type { ConnectionStatus, PluginMode, Provider, SourceState } from "./generated/operations";

/** In the order that the page lists them: unhealthy first. */
export const statuses: ConnectionStatus[] = ["NEEDS_ATTENTION", "NOT_CONNECTED", "UNKNOWN", "CONNECTED"];

export const statusLabels: Record<ConnectionStatus, string> = {
  CONNECTED: "Connected",
  NEEDS_ATTENTION: "Needs attention",
  NOT_CONNECTED: "Not connected",
  UNKNOWN: "Unknown",
};

export const sourceLabels: Record<SourceState, string> = {
  FRESH: "up to date",
  STALE: "stale",
  FAILED: "failed",
  NO_CREDENTIAL: "no credential",
};

export const providerLabels: Record<Provider, string> = { REASON: "Reason", TURNZERO: "TurnZero" };

export const modeLabels: Record<PluginMode, string> = { MEMBER: "Member", SHARED: "Shared", UNKNOWN: "Unknown" };

export const formatTime = (timestamp: string | number) => new Date(timestamp).toLocaleTimeString();

export function StatusBadge({ status }: { status: ConnectionStatus }) {
  return <span className="badge" data-tone={status}>{statusLabels[status]}</span>;
}
