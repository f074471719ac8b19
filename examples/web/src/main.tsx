import { ApolloProvider } from "@apollo/client/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { createSession } from "./client";
import { CredentialsForm } from "./CredentialsForm";
import { Dashboard } from "./Dashboard";
import "./style.css";

function App() {
  // The demo needs no credentials, so the page first tries without.
  const [session, setSession] = useState(() => createSession({}));
  return (
    <ApolloProvider client={session.client}>
      <header>
        <h1>Connection health</h1>
        <CredentialsForm signedIn={session.signedIn} onChange={(headers) => setSession(createSession(headers))} />
      </header>
      {/* A new key discards the previous caller's component state, and ends their subscriptions. */}
      <Dashboard key={session.id} session={session} />
    </ApolloProvider>
  );
}

createRoot(document.getElementById("root")!).render(<App />);
