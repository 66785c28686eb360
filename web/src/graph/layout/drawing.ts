import { boxesOf } from "./placing";
import { curvesThrough, router } from "./routing";
import type { Box, Layout, Plan, Point, Sketch } from "./types";

/** A sketch that flows down is laid out on its side, and `draw` stands it up again. */
export function onItsSide(sketch: Sketch): Sketch {
  if (sketch.flow === "right") return sketch;
  const nodes = sketch.nodes.map(({ id, width, height }) => ({ id, width: height, height: width }));
  return { ...sketch, nodes };
}

export function draw(plan: Plan, sketch: Sketch): Layout {
  const isTurned = sketch.flow === "down";
  const point = ({ x, y }: Point): Point => (isTurned ? { x: y, y: x } : { x, y });
  const box = (b: Box): Box => (isTurned ? { ...point(b), width: b.height, height: b.width } : b);
  const format = ({ x, y }: Point) => `${x.toFixed(1)} ${y.toFixed(1)}`;

  const placed = boxesOf(plan, sketch);
  const stopsOf = router(plan, placed);
  const boxes = new Map([...placed].map(([id, found]) => [id, box(found)]));
  const layout: Layout = { bounds: around([...boxes.values()]), boxes, routes: new Map() };
  for (const link of sketch.links) {
    const stops = stopsOf(link);
    const points = stops.map(point);
    const curves = curvesThrough(stops).map(
      (curve) => `C${curve.map(point).map(format).join(" ")}`,
    );
    const [before, end] = points.slice(-2) as [Point, Point];
    layout.routes.set(link.id, {
      path: `M${format(points[0] as Point)}${curves.join("")}`,
      middle: { x: (before.x + end.x) / 2, y: (before.y + end.y) / 2 },
      end,
      crossesLanes: stops.length > 2,
    });
    layout.bounds = around([layout.bounds, ...points.map((p) => ({ ...p, width: 0, height: 0 }))]);
  }
  return layout;
}

export function around(boxes: Box[]): Box {
  const [x, y] = [Math.min(...boxes.map((b) => b.x)), Math.min(...boxes.map((b) => b.y))];
  const right = Math.max(...boxes.map((b) => b.x + b.width));
  const bottom = Math.max(...boxes.map((b) => b.y + b.height));
  return { x, y, width: right - x, height: bottom - y };
}
