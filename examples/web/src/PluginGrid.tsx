import { useState } from "react";
import { GridAxesDocument, GridCellsDocument, type CellFragment } from "./generated/operations";
import { modeLabels, statusLabels } from "./labels";
import { Pager, Search, usePages } from "./paging";
import { Problem } from "./Problem";
import { Progress } from "./Progress";
import { useLive } from "./useLive";

type Named = { id: string; name: string };

/** A window of five plugins by ten Reasons, which can be moved anywhere. */
export function PluginGrid() {
  const [pluginSearch, setPluginSearch] = useState("");
  const [reasonSearch, setReasonSearch] = useState("");
  const columns = usePages(5, pluginSearch);
  const rows = usePages(10, reasonSearch);
  const axes = useLive(GridAxesDocument, { search: pluginSearch, first: columns.size, after: columns.after });

  // A service's id is taken to be its plugin's slug. The Reasons come as one list, so they are searched and paged here.
  const plugins = axes.data?.live.organization?.services;
  const reasons = axes.data?.live.organization?.reasons?.filter(({ name }) => name.toLowerCase().includes(reasonSearch.toLowerCase()));
  const end = rows.start + rows.size;
  const shown = reasons?.slice(rows.start, end) ?? [];

  return (
    <section className="card" aria-label="Plugin settings" aria-busy={axes.loading}>
      <h2>Plugin settings</h2>
      <div className="controls">
        <Search label="Find a plugin" onSearch={setPluginSearch} />
        <Search label="Find a Reason" onSearch={setReasonSearch} />
      </div>
      {plugins && reasons ? (
        <>
          {plugins.nodes.length > 0 && shown.length > 0 && <Table plugins={plugins.nodes} reasons={shown} />}
          <Pager name="Plugins" pages={columns} page={plugins} loading={axes.loading} />
          <Pager name="Reasons" pages={rows} page={{ totalCount: reasons.length, pageInfo: { hasNextPage: end < reasons.length, endCursor: null } }} />
        </>
      ) : (
        <Problem of={axes} />
      )}
    </section>
  );
}

function Table({ plugins, reasons }: { plugins: Named[]; reasons: Named[] }) {
  const cells = useLive(GridCellsDocument, { slugs: plugins.map(({ id }) => id), reasonIds: reasons.map(({ id }) => id) });
  const survey = cells.data?.live.organization?.pluginSurvey;
  // A survey lists only the pairs that have settings. Its coverage counts the others.
  const absent = cells.loading || survey?.coverage.pending ? "…" : survey?.coverage.done ? "Not found" : "Not known";

  return (
    <>
      {survey ? <Progress coverage={survey.coverage} /> : <Problem of={cells} />}
      <div className="scroll" tabIndex={0}>
        <table aria-busy={cells.loading}>
          <thead>
            <tr>
              <th scope="col">Reason</th>
              {plugins.map(({ id, name }) => <th key={id} scope="col">{name}</th>)}
            </tr>
          </thead>
          <tbody>
            {reasons.map((reason) => (
              <tr key={reason.id}>
                <th scope="row">{reason.name}</th>
                {plugins.map(({ id }) => {
                  const settings = survey?.nodes.find(({ reasonId, slug }) => reasonId === reason.id && slug === id);
                  return settings ? <Cell key={id} settings={settings} /> : <td key={id} className="muted">{absent}</td>;
                })}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </>
  );
}

function Cell({ settings: { excluded, mode, connection, freshness } }: { settings: CellFragment }) {
  return (
    <td className={excluded || !mode ? "muted" : undefined}>
      {excluded ? "Excluded" : mode ? modeLabels[mode] : "No link"}
      {connection && <small data-tone={connection.status}>{statusLabels[connection.status]}</small>}
      {freshness.stale && <small>stale</small>}
    </td>
  );
}
