import { download } from "./download";

const SHARPNESS = 2;
/** Browsers draw nothing on a canvas that is much larger. */
const LONGEST_SIDE = 12_000;
const MAX_PIXELS = 60e6;

const serialise = (svg: SVGElement) => new XMLSerializer().serializeToString(svg);

export function saveSvg(name: string, svg: SVGElement) {
  download(name, "svg", new Blob([serialise(svg)], { type: "image/svg+xml" }));
}

export async function savePng(name: string, svg: SVGElement) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(serialise(svg))}`;
  await image.decode();
  const { width, height } = image;
  const scale = Math.min(
    SHARPNESS,
    LONGEST_SIDE / Math.max(width, height),
    Math.sqrt(MAX_PIXELS / (width * height)),
  );
  const canvas = new OffscreenCanvas(width * scale, height * scale);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  download(name, "png", await canvas.convertToBlob());
}
