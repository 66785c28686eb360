import {
  Box,
  BrainCircuit,
  ChartColumn,
  Cog,
  Columns3,
  Database,
  File,
  Folder,
  ListChecks,
  type LucideIcon,
  Radio,
  Sigma,
  Table2,
  User,
  Workflow,
} from "lucide-react";
import { inWords } from "../text/names";

const ICONS: Record<string, LucideIcon> = {
  table: Table2,
  file: File,
  topic: Radio,
  dashboard: ChartColumn,
  ml_model: BrainCircuit,
  check: ListChecks,
  metric: Sigma,
  user: User,
  job: Cog,
  column: Columns3,
  database: Database,
  schema: Folder,
  pipeline: Workflow,
};

export function KindIcon({ kind }: { kind: string }) {
  const Icon = ICONS[kind] ?? Box;
  return <Icon role="img" aria-label={inWords(kind)} />;
}
