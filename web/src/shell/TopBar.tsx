import { useAddress } from "../address";
import { isSilenced, useIncidents } from "../api/incidents";
import { Badge } from "../parts/Badge";
import { formatTime } from "../parts/Time";
import { report } from "../report/report";
import { to } from "../routes";
import { Search } from "../search/Search";
import { Account } from "./Account";
import logo from "./logo.svg?raw";
import { ThemeSwitch } from "./ThemeSwitch";
import { VIEWS } from "./views";

const TABS = VIEWS.flatMap(({ tab }) => tab ?? []);

export function TopBar() {
  const section = `#/${useAddress().path.split("/")[1]}`;
  const { data, isRefetchError } = useIncidents("open");
  const incidents = data?.filter((incident) => !isSilenced(incident));
  return (
    <header className="top-bar">
      <h1>
        <img src={`data:image/svg+xml,${encodeURIComponent(logo)}`} alt="" />
        <span>Downriver</span>
      </h1>
      <nav aria-label="Views">
        {TABS.map(({ name, href }) => (
          <a key={href} href={href} aria-current={href === section && "page"}>
            {name}
            {href === to.home && !!incidents?.length && (
              <span className="count">
                {incidents.length}
                <span className="unseen"> open incidents</span>
              </span>
            )}
          </a>
        ))}
      </nav>
      {report && <Badge>Report of {formatTime(report.made)}</Badge>}
      {isRefetchError && (
        <p className="stale one-line" role="alert">
          The server is not answering. This may be out of date.
        </p>
      )}
      <Search />
      <ThemeSwitch />
      <Account />
    </header>
  );
}
