import { getGraphQLErrors, needsCredential, type Live } from "./useLive";

/** Shows a subscription's loading state or errors. */
export function Problem({ of: { data, error, ended, restart } }: { of: Live<unknown> }) {
  if (!error) return !data && <p className="muted">Loading…</p>;
  if (!ended) return [...new Set(getGraphQLErrors(error).map(({ message }) => message))].map((text) => <p key={text} role="alert">{text}</p>);

  // The gateway's messages are written for programmers and name headers and flags, so they go under Details.
  return (
    <div role="alert">
      {getAdvice(getGraphQLErrors(error)[0]?.extensions)} {!needsCredential(error) && "The page keeps trying. "}
      <button onClick={restart}>Try again</button>
      <details>
        <summary>Details</summary>
        {error.message}
      </details>
    </div>
  );
}

function getAdvice({ code, provider }: Record<string, unknown> = {}): string {
  switch (code) {
    case "UNAUTHENTICATED":
      return `The ${provider === "TURNZERO" ? "TurnZero token" : "key or token"} was not accepted. Enter a current one above, and press Connect.`;
    case "UPSTREAM_CREDENTIAL_REJECTED":
      return "A provider refused the credential that the gateway holds for your account. Ask the gateway's operator to replace it.";
    case "FORBIDDEN":
    case "OPERATION_NOT_ALLOWED":
      return "The gateway does not let you see this. Ask its operator for access.";
    default:
      return "The gateway is busy or at a limit, and refused live updates. If it lasts, give its operator the details.";
  }
}
