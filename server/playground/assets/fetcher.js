import { getCredentialHeaders } from "./credentials.js";
import { sendOverHTTP, sendOverWebSocket } from "./transports.js";

/** @typedef {import("./transports.js").Request} Request */
/** @typedef {import("./transports.js").Result} Result */

/** Fires "reachable" when the gateway responds again after the schema could not be fetched. */
export const gateway = new EventTarget();
let schemaFetchFailed = false;

/**
 * Gives GraphiQL an observable, because its Stop button cannot cancel a promise or a waiting iterator.
 * @type {import("@graphiql/toolkit").Fetcher}
 */
export const fetcher = (request) => ({
  /** @param {{ next(result: Result): void, complete(): void }} observer */
  // @ts-expect-error -- The type also has a form with three callbacks, which GraphiQL does not use.
  subscribe(observer) {
    const controller = new AbortController();
    void (async () => {
      for await (const result of streamResults(request, controller.signal)) {
        if (controller.signal.aborted) return;
        observer.next(result);
      }
      if (!controller.signal.aborted) observer.complete();
    })();
    return { unsubscribe: () => controller.abort() };
  },
});

/**
 * Yields a failure as a final result, since GraphiQL would show a thrown error with its stack.
 * @param {Request} request
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Result>}
 */
async function* streamResults(request, signal) {
  // The schema needs no credential, so an invalid one cannot break the docs pane.
  const isIntrospection = request.operationName === "IntrospectionQuery";
  let partial = false;
  try {
    const operation = findOperation(request);
    const send = operation?.operation === "subscription" ? sendOverWebSocket : sendOverHTTP;
    const operationName = operation ? operation.name?.value : request.operationName;
    for await (const result of send({ ...request, operationName }, isIntrospection ? {} : getCredentialHeaders(), signal)) {
      if (schemaFetchFailed && !isIntrospection) gateway.dispatchEvent(new Event("reachable"));
      schemaFetchFailed = false;
      partial = Boolean(result.hasNext);
      yield result;
    }
  } catch (error) {
    schemaFetchFailed ||= isIntrospection;
    const errors = [{ message: /** @type {Error} */ (error).message }];
    // With hasNext, GraphiQL adds the error to the parts that it shows.
    yield partial ? { errors, hasNext: false } : { errors };
  }
}

/**
 * Falls back to the document's only operation, because operationName is briefly stale after an edit or a tab change.
 * @param {Request} request
 */
function findOperation({ query, operationName }) {
  const { parse, getOperationAST } = GraphiQL.GraphQL;
  try {
    const document = parse(query);
    return getOperationAST(document, operationName) ?? getOperationAST(document);
  } catch {
    return undefined; // The gateway reports the syntax error.
  }
}
