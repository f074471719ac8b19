import type { ProgressFragment } from "./generated/operations";
import { formatTime } from "./labels";

/** How much of a survey is known, and how old that is. */
export function Progress({ coverage }: { coverage: ProgressFragment }) {
  const { total, pending, failed, secondsLeft, oldestFetchedAt, error } = coverage;
  const read = total - pending - failed;
  return (
    <>
      <label className="progress">
        <progress max={total} value={read} />
        {read} of {total} read
        {secondsLeft !== null && `, about ${secondsLeft} s left`}
        {oldestFetchedAt && `, the oldest at ${formatTime(oldestFetchedAt)}`}
      </label>
      {error && <p role="alert">{failed} could not be read. {error.message}</p>}
    </>
  );
}
