import { examples } from "./examples.js";
import { fetcher } from "./fetcher.js";
import { initialText } from "./saved-tabs.js";
import { Session } from "./session.js";
import { storage } from "./storage.js";

// GraphiQL's dialogs read this global for the nonce of the style element that they add.
window.__webpack_nonce__ = /** @type {HTMLElement} */ (document.querySelector("script[nonce]")).nonce;

// createRoot is not used, because it may run a state updater twice. GraphiQL's updaters read and write the editors,
// so a second run would copy one tab's text into another.
ReactDOM.render(
  React.createElement(
    GraphiQL,
    {
      ...initialText,
      fetcher,
      storage,
      defaultTabs: examples.map((query) => ({ query })),
      defaultEditorToolsVisibility: initialText.variables ? "variables" : false,
      isHeadersEditorEnabled: false,
      showPersistHeadersSettings: false,
    },
    React.createElement(GraphiQL.Logo, null, " "),
    React.createElement(Session),
  ),
  document.getElementById("graphiql"),
);
