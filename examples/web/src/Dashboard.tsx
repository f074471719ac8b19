import { useReactiveVar } from "@apollo/client/react";
import { Activity } from "./Activity";
import type { Session } from "./client";
import { Connections } from "./Connections";
import { Counts } from "./Counts";
import { OverviewDocument, WorkspaceDocument } from "./generated/operations";
import { PluginGrid } from "./PluginGrid";
import { Problem } from "./Problem";
import { Sources } from "./Sources";
import { needsCredential, useLive } from "./useLive";

export function Dashboard({ session }: { session: Session }) {
  // An open socket is not enough: the page is live again only once it has new counts.
  const overview = useLive(OverviewDocument, {}, () => session.outage(null));
  const outage = useReactiveVar(session.outage);

  if (!session.signedIn && needsCredential(overview.error)) {
    return <p className="card">To see your connections, enter a key or token above, and press Connect. One is enough.</p>;
  }
  if (overview.ended) return <Problem of={overview} />;
  if (!overview.data) {
    if (!outage) return <p role="status">Connecting…</p>;
    return <p role="alert">{outage.advice ?? "The gateway stopped answering."} The page keeps trying.</p>;
  }

  const { connections } = overview.data.live; // Null if every provider failed.
  const sources = connections?.sources ?? [];
  const hasReason = sources.some(({ provider, state }) => provider === "REASON" && state !== "NO_CREDENTIAL");
  return (
    <main>
      <Sources sources={sources} outage={outage}>
        {hasReason && <Workspace />}
      </Sources>
      {!connections && <div className="wide"><Problem of={overview} /></div>}
      <Counts counts={connections?.counts} partial={sources.some(({ state }) => state === "FAILED")} />
      <Connections />
      <div className="column">
        <Activity />
        {hasReason && <PluginGrid />}
      </div>
    </main>
  );
}

function Workspace() {
  const organization = useLive(WorkspaceDocument, {}).data?.live.organization;
  return organization && <span>Workspace <strong>{organization.name ?? organization.slug ?? organization.id}</strong></span>;
}
