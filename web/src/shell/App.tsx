import "./shell.css";
import { MapPinOff } from "lucide-react";
import { Suspense, useRef } from "react";
import { Route, Switch } from "wouter";
import { useAddress } from "../address";
import { isEmpty, useOverview } from "../api/queries";
import { useCaller } from "../api/session";
import { Loading } from "../parts/Loaded";
import { Notice } from "../parts/Notice";
import { report } from "../report/report";
import { to } from "../routes";
import { EmptyStore } from "./EmptyStore";
import { Safeguard } from "./Safeguard";
import { SignIn } from "./SignIn";
import { TopBar } from "./TopBar";
import { VIEWS } from "./views";

export function App() {
  const { data: caller, isFetched } = useCaller();
  if (!isFetched && !report) return <Loading what="Downriver" />;
  return caller?.scope === null ? <SignIn /> : <Shell />;
}

function Shell() {
  const main = useRef<HTMLElement>(null);
  const overview = useOverview().data;
  return (
    <>
      <button type="button" className="skip button unseen" onClick={() => main.current?.focus()}>
        Skip to the view
      </button>
      <TopBar />
      {overview?.notes?.map((note) => (
        <p key={note} className="store-note" role="note">
          {note}
        </p>
      ))}
      <main ref={main} tabIndex={-1}>
        {isEmpty(overview) && !report ? <EmptyStore /> : <Views />}
      </main>
    </>
  );
}

function Views() {
  return (
    <Safeguard key={useAddress().path}>
      <Suspense fallback={<Loading what="the view" />}>
        <Switch>
          {VIEWS.map(({ path, Component }) => (
            <Route key={path} path={path}>
              <Component />
            </Route>
          ))}
          <Route>
            <Notice icon={MapPinOff} title="There is no such view">
              <a className="button" href={to.home}>
                Go home
              </a>
            </Notice>
          </Route>
        </Switch>
      </Suspense>
    </Safeguard>
  );
}
