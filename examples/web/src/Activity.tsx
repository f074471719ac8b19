import { useApolloClient } from "@apollo/client/react";
import { useState } from "react";
import { ChangeTracker, type Change } from "./changes";
import { ChangesDocument } from "./generated/operations";
import { StatusBadge, statusLabels, formatTime } from "./labels";
import { Problem } from "./Problem";
import { useLive } from "./useLive";

const maxListed = 100;

export function Activity() {
  const client = useApolloClient();
  const [tracker] = useState(() => new ChangeTracker(client));
  const [log, setLog] = useState<{ latest: Change[]; total: number; state: "loading" | "complete" | "incomplete" }>({ latest: [], total: 0, state: "loading" });

  const stream = useLive(ChangesDocument, {}, ({ connectionUpdates }) =>
    tracker.applyUpdate(connectionUpdates).then(
      (changes) => setLog(({ latest, total }) => ({ latest: [...changes, ...latest].slice(0, maxListed), total: total + changes.length, state: "complete" })),
      () => setLog((earlier) => ({ ...earlier, state: "incomplete" })),
    ),
  );

  return (
    <section className="card" aria-label="Recent changes">
      <h2>Recent changes {log.total > 0 && <span className="muted">{log.total}</span>}</h2>
      {stream.ended && <Problem of={stream} />}
      {log.state === "incomplete" && <p className="notice">Changes may be missing: the connections could not be read.</p>}
      {log.state === "complete" && log.total === 0 && !stream.ended && <p className="muted">None seen yet.</p>}
      <ul className="scroll changes" tabIndex={0}>
        {log.latest.map(({ name, before, after, seenAt }, i) => (
          <li key={log.total - i}>
            <div>
              <strong>{name}</strong>
              <small>{formatTime(seenAt)} · {before ? `was ${statusLabels[before].toLowerCase()}` : "added"}</small>
            </div>
            {after ? <StatusBadge status={after} /> : <span className="badge">Removed</span>}
          </li>
        ))}
      </ul>
      {log.total > maxListed && <small>And {log.total - maxListed} more.</small>}
    </section>
  );
}
