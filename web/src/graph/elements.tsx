import { Handle, type Node, type NodeProps, Position } from "@xyflow/react";
import { CardNode } from "./CardNode";
import { LinkEdge, type LinkFlowEdge } from "./LinkEdge";
import type { Box, Layout, Route } from "./layout/types";
import type { Line, Picture, Shape } from "./picture";
import { StepNode } from "./StepNode";

export type FlowNode = Node<{ shape: Shape }, "shape">;

/** More lines than this that pass other nodes by would hide the short ones, so they fade. */
const MAX_LONG_LINES = 12;

export const NODE_TYPES = { shape: ShapeNode };
export const EDGE_TYPES = { link: LinkEdge };

/** Lines have routes of their own, but React Flow draws none to a node without handles. */
function ShapeNode({ data: { shape } }: NodeProps<FlowNode>) {
  return (
    <>
      <Handle type="target" position={Position.Left} isConnectable={false} />
      {shape.shape === "card" ? <CardNode card={shape} /> : <StepNode step={shape} />}
      <Handle type="source" position={Position.Right} isConnectable={false} />
    </>
  );
}

/** In the order of the flow, which the tab key then follows. */
export function flowNodes({ flow, nodes }: Picture, { boxes }: Layout): FlowNode[] {
  const [along, across] = flow === "right" ? (["x", "y"] as const) : (["y", "x"] as const);
  return nodes
    .map((shape): FlowNode => {
      const { x, y, ...size } = boxes.get(shape.id) as Box;
      const place = { ...size, measured: size, position: { x, y } };
      return { id: shape.id, type: "shape", data: { shape }, ...place };
    })
    .sort(({ position: a }, { position: b }) => a[along] - b[along] || a[across] - b[across]);
}

/** The lines of the node in hand stand out. They and the marked ones are drawn on top. */
export function flowEdges(picture: Picture, { routes }: Layout, inHand?: string): LinkFlowEdge[] {
  const cards = new Set(picture.nodes.flatMap(({ id, shape }) => (shape === "card" ? id : [])));
  const isNear = ({ from, to }: Line) => from === inHand || to === inHand;
  const long = picture.lines.filter(({ id, mark }) => routes.get(id)?.crossesLanes && !mark);
  const quiet = new Set(long.length > MAX_LONG_LINES ? long : []);
  const height = (line: Line) => (line.chosen ? 3 : line.mark ? 2 : Number(isNear(line)));
  return picture.lines
    .toSorted((a, b) => height(a) - height(b))
    .map((line) => ({
      id: line.id,
      type: "link",
      source: line.from,
      target: line.to,
      ariaLabel: [line.name, line.evidence, line.mark?.word].filter(Boolean).join(", "),
      data: {
        line,
        route: routes.get(line.id) as Route,
        flow: picture.flow,
        hasArrow: cards.has(line.to),
        isNear: isNear(line),
        isFaint: (line.faded || quiet.has(line)) && !isNear(line) && !line.chosen,
      },
    }));
}
