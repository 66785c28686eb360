import { inWords } from "../text/names";

export const MEASURES = {
  accuracy: { name: "Accuracy", meaning: "The share of all verdicts that were right." },
  precision: { name: "Precision", meaning: "Of the assets said to be affected, those that were." },
  recall: { name: "Recall", meaning: "Of the assets that were affected, those said to be." },
  f1: { name: "F1", meaning: "The harmonic mean of precision and recall." },
  auc: { name: "AUC", meaning: "How often an affected asset is ranked above an unaffected one." },
};

export type Measure = keyof typeof MEASURES;

export const formatPercent = new Intl.NumberFormat("en", { style: "percent" }).format;

const MODELS: Record<string, string> = { forest: "Random forest", gnn: "Graph network" };

export const formatModel = (model: string) => MODELS[model] ?? inWords(model);
