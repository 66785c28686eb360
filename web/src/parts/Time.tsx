const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

export const DAY_MS = 86_400_000;

export const formatDay = (iso: string) => day.format(new Date(iso));

export const formatTime = (iso: string) => format.format(new Date(iso));

export function Time({ iso }: { iso: string }) {
  return (
    <time dateTime={iso} title={iso}>
      {formatTime(iso)}
    </time>
  );
}
