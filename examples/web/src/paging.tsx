import { useRef, useState } from "react";

// Each search is a new subscription, and in the grid it costs provider calls, so the input is debounced.
const debounceMs = 400;
const maxSearchLength = 256; // The gateway's limit.

export function Search({ label, onSearch }: { label: string; onSearch: (text: string) => void }) {
  const timer = useRef(0);
  function handleInput(text: string) {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => onSearch(text.trim()), debounceMs);
  }
  return (
    <label>
      {label}
      <input type="search" maxLength={maxSearchLength} onChange={(event) => handleInput(event.target.value)} />
    </label>
  );
}

export type Pages = ReturnType<typeof usePages>;

/** The gateway pages forwards only, so going back needs the cursors of the pages before. A new filter starts at the first page. */
export function usePages(size: number, filter: string) {
  const [position, setPosition] = useState({ filter, cursors: [] as (string | null)[] });
  if (position.filter !== filter) setPosition({ filter, cursors: [] });
  const { cursors } = position;
  return {
    size,
    start: cursors.length * size,
    after: cursors.at(-1),
    forward: (cursor: string | null) => setPosition({ filter, cursors: [...cursors, cursor] }),
    back: () => setPosition({ filter, cursors: cursors.slice(0, -1) }),
  };
}

type Page = { totalCount: number; pageInfo: { hasNextPage: boolean; endCursor: string | null } };

/** While `loading`, `page` is still the previous one, and its cursor must not be used twice. */
export function Pager({ name, pages, page, loading }: { name: string; pages: Pages; page: Page; loading?: boolean }) {
  const { totalCount, pageInfo } = page;
  const range = pages.start < totalCount ? `${pages.start + 1}–${Math.min(pages.start + pages.size, totalCount)}` : "0";
  return (
    <nav aria-label={name}>
      <span className="muted">{name} {range} of {totalCount}</span>
      <button disabled={pages.start === 0} onClick={pages.back}>Previous</button>
      <button disabled={!pageInfo.hasNextPage} onClick={() => loading || pages.forward(pageInfo.endCursor)}>Next</button>
    </nav>
  );
}
