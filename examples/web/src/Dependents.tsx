import { DependentsDocument, type DependentFragment } from "./generated/operations";
import { Problem } from "./Problem";
import { Progress } from "./Progress";
import { getGraphQLErrors, useLive } from "./useLive";

/** This costs a provider call for each Reason, so the page queries only the connection that the user selected. */
export function Dependents({ connectionKey }: { connectionKey: string }) {
  const survey = useLive(DependentsDocument, { key: connectionKey });
  const node = survey.data?.live.node;
  const dependents = node?.__typename === "ServiceConnection" && node.dependents;

  function formatNames(settings: DependentFragment[], isComplete: boolean) {
    const found = settings.map(({ reason, reasonId }) => reason?.name ?? reasonId).sort();
    return found.join(", ") || (isComplete ? "None" : "None found so far");
  }

  return (
    <section className="dependents" aria-label="Dependents" tabIndex={0}>
      {dependents ? (
        <>
          <Progress coverage={dependents.coverage} />
          <h3>Reasons that have it as their own ({dependents.own.length})</h3>
          <p>{formatNames(dependents.own, dependents.coverage.done)}</p>
          <h3>Reasons that may use it ({dependents.possible.length})</h3>
          <p>{formatNames(dependents.possible, dependents.coverage.done)}</p>
        </>
      ) : getGraphQLErrors(survey.error).some(({ extensions }) => extensions?.code === "NOT_FOUND") ? (
        <p>Not known: Reason has no plugin by this service's name.</p>
      ) : (
        <Problem of={survey} />
      )}
    </section>
  );
}
