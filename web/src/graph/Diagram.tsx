import "./diagram.css";
import { ReactFlowProvider } from "@xyflow/react";
import { Unlink } from "lucide-react";
import { type ReactNode, useMemo, useRef, useState } from "react";
import { Loading } from "../parts/Loaded";
import { Notice } from "../parts/Notice";
import { formatNumber } from "../text/numbers";
import { Canvas } from "./Canvas";
import { Exports } from "./Exports";
import { Legend } from "./Legend";
import { useLayout } from "./layout/useLayout";
import type { Picture } from "./picture";
import { sketchOf } from "./sketch";
import { trim } from "./trimming";

type Props = {
  /** Names the files that are exported. */
  name: string;
  picture: Picture;
  /** The nodes to keep if there are too many to draw. It opens on the first. */
  around?: readonly string[];
  /** Nodes that are drawn besides, whatever else is left out. */
  pinned?: readonly string[];
  /** Layout takes 0.4 s at 100 nodes and 4 s at 500, by when nobody can read it either. */
  most?: number;
  /** Each a `p`, shown over the top of the canvas. */
  notes?: ReactNode;
};

const NOWHERE: string[] = [];

/** Whatever is drawn stays where it is as the picture changes. A new `key` starts afresh. */
export function Diagram(props: Props) {
  const [tidied, setTidied] = useState(0);
  if (props.picture.nodes.length === 0) {
    return (
      <Notice icon={Unlink} title="No lineage here">
        <p>There is no dataset to draw.</p>
      </Notice>
    );
  }
  return (
    <ReactFlowProvider key={tidied}>
      <Figure {...props} onTidy={() => setTidied(tidied + 1)} />
    </ReactFlowProvider>
  );
}

function Figure(props: Props & { onTidy: () => void }) {
  const {
    name,
    picture: whole,
    around = NOWHERE,
    pinned = NOWHERE,
    most = 150,
    notes,
    onTidy,
  } = props;
  const picture = useMemo(() => trim(whole, around, pinned, most), [whole, around, pinned, most]);
  const layout = useLayout(useMemo(() => sketchOf(picture), [picture]));
  const figure = useRef<HTMLElement>(null);
  return (
    <figure className="diagram" aria-label="Lineage graph" ref={figure}>
      <div className="notes">
        {notes}
        {picture !== whole && (
          <p role="note">
            Too large to draw at once: {formatNumber(picture.nodes.length)} of{" "}
            {formatNumber(whole.nodes.length)} nodes are shown. The CSV file has them all.
          </p>
        )}
      </div>
      {layout ? (
        <Canvas picture={picture} layout={layout} anchor={around[0]} onTidy={onTidy} />
      ) : (
        <Loading what="the layout" />
      )}
      <div className="under">
        <Legend picture={picture} />
        {layout && <Exports name={name} picture={whole} bounds={layout.bounds} figure={figure} />}
      </div>
    </figure>
  );
}
