import type { SubmitEvent } from "react";

const fields = { Authorization: "Reason key, gateway key or OIDC token", "X-TurnZero-Authorization": "TurnZero token" };

// What is often copied along with a credential: invisible characters, quotes, the header's name and the scheme.
const normalizeCredential = (pasted: string) => pasted.replace(/[\p{Cf}"'“”‘’]/gu, "").trim().replace(/^([\w-]*authorization\s*:\s*)?(bearer\s+)?/i, "");

/** Turns what the user types into request headers. Nothing is stored. */
export function CredentialsForm({ signedIn, onChange }: { signedIn: boolean; onChange: (headers: Record<string, string>) => void }) {
  function handleSubmit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const headers: Record<string, string> = {};
    for (const [header, typed] of new FormData(event.currentTarget)) {
      const credential = normalizeCredential(String(typed));
      if (credential) headers[header] = `Bearer ${credential}`;
    }
    onChange(headers);
  }

  return (
    <form className="controls" onSubmit={handleSubmit} onReset={() => onChange({})}>
      {Object.entries(fields).map(([header, label]) => (
        <label key={header}>
          {label}
          <input name={header} className="secret" autoComplete="off" autoCapitalize="off" spellCheck={false} />
        </label>
      ))}
      <button className="primary">Connect</button>
      {signedIn && <button type="reset">Sign out</button>}
    </form>
  );
}
