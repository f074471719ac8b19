import { CombinedGraphQLErrors, type ErrorLike, type OperationVariables, type TypedDocumentNode } from "@apollo/client";
import { useSubscription } from "@apollo/client/react";
import { useEffect, useState } from "react";

const retryMs = 10_000;

export type Live<Data> = {
  /** While `loading`, the result for the previous variables, so that a list does not flicker. */
  data?: Data;
  loading: boolean;
  error?: ErrorLike;
  /** Whether the gateway rejected or ended the stream. There is then no data. */
  ended: boolean;
  restart: () => void;
};

export const getGraphQLErrors = (error?: ErrorLike) => (CombinedGraphQLErrors.is(error) ? error.errors : []);

/** Whether the error requires a new credential, so that a retry cannot succeed. */
export const needsCredential = (error?: ErrorLike) =>
  getGraphQLErrors(error).some(({ extensions }) => extensions?.code === "UNAUTHENTICATED" || extensions?.code === "UPSTREAM_CREDENTIAL_REJECTED");

/** Subscribes, and does so again if the gateway ends the stream. `onEvent` gets every event, even one that is never rendered. */
export function useLive<Data, Variables extends OperationVariables>(
  document: TypedDocumentNode<Data, Variables>,
  variables: NoInfer<Variables>,
  onEvent?: (data: Data) => void,
): Live<Data> {
  const [latest, setLatest] = useState<Data>();
  function handleEvent(event?: Data) {
    setLatest(event);
    if (event) onEvent?.(event);
  }

  const result = useSubscription(document as TypedDocumentNode<Data, OperationVariables>, {
    variables,
    // Apollo's default discards the data if there is any error. With "all", one provider shows while the other is down.
    errorPolicy: "all",
    // Every event is a complete result, so there is nothing to merge.
    fetchPolicy: "no-cache",
    onData: (event) => handleEvent(event.data.data),
    onError: (error) => handleEvent(CombinedGraphQLErrors.is(error) ? ((error.data ?? undefined) as Data) : undefined),
  });
  const { loading, error, restart } = result;
  const ended = error !== undefined && !result.data;

  useEffect(() => {
    if (!ended || needsCredential(error)) return;
    const timer = setTimeout(restart, retryMs);
    return () => clearTimeout(timer);
  }, [ended, error, restart]);

  return { data: loading ? latest : result.data, loading, error, ended, restart };
}
