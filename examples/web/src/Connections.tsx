import { useState } from "react";
import { Dependents } from "./Dependents";
import { ConnectionPageDocument, type ConnectionRowFragment, type ConnectionStatus } from "./generated/operations";
import { providerLabels, StatusBadge, statuses, statusLabels } from "./labels";
import { Pager, Search, usePages } from "./paging";
import { Problem } from "./Problem";
import { useLive } from "./useLive";

/** The gateway searches, sorts and pages, so an event holds one page however large the workspace is. */
export function Connections() {
  const [search, setSearch] = useState("");
  const [status, setStatus] = useState<ConnectionStatus>();
  const [selectedKey, setSelectedKey] = useState<string>();
  const pages = usePages(10, `${status} ${search}`);
  const list = useLive(ConnectionPageDocument, { filter: { search, statuses: status && [status] }, first: pages.size, after: pages.after });
  const page = list.data?.live.connections;

  return (
    <section className="card" aria-label="Connections" aria-busy={list.loading}>
      <h2>Connections</h2>
      <div className="controls">
        <Search label="Search" onSearch={setSearch} />
        <label>
          Status
          <select onChange={(event) => setStatus(statuses.find((value) => value === event.target.value))}>
            <option>Any</option>
            {statuses.map((value) => <option key={value} value={value}>{statusLabels[value]}</option>)}
          </select>
        </label>
      </div>
      {list.data && list.error ? <p className="notice">This list may be short: not every provider gave a whole answer.</p> : <Problem of={list} />}
      <ul>
        {page?.nodes.map((connection) => {
          const open = connection.key === selectedKey;
          return (
            <li key={connection.key}>
              <div>
                <strong>{connection.name}</strong> <span className="muted">in {providerLabels[connection.provider]}</span>
                <small>{formatDetails(connection)}</small>
              </div>
              <div className="side">
                <StatusBadge status={connection.status} />
                {connection.provider === "REASON" && (
                  <button className="link" aria-expanded={open} onClick={() => setSelectedKey(open ? undefined : connection.key)}>
                    Who depends on it?
                  </button>
                )}
              </div>
              {open && <Dependents connectionKey={connection.key} />}
            </li>
          );
        })}
      </ul>
      {page && <Pager name="Connections" pages={pages} page={page} loading={list.loading} />}
    </section>
  );
}

function formatDetails(connection: ConnectionRowFragment): string {
  if (connection.__typename === "ServiceConnection") {
    return [connection.accountName, connection.statusReason].filter(Boolean).join(" · ");
  }
  return connection.expiresAt ? `Expires ${new Date(connection.expiresAt).toLocaleString()}` : "Expiry unknown";
}
