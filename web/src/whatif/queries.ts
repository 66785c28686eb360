import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { answerTo, api } from "../api/client";
import type { Change } from "../api/schema";
import { Forecast } from "./forecast";

const MAX_MATCHES = 12;

/** The last answer about a dataset stays until the next one comes. */
export function useForecast(change: Change) {
  return useQuery({
    queryKey: ["impact", change],
    queryFn: async ({ signal }) => {
      const params = { query: { name: change.dataset, downstream: true } };
      const [impact, lineage] = await Promise.all([
        answerTo(api.POST("/api/v1/impact", { body: change, signal })),
        answerTo(api.GET("/api/v1/lineage", { params, signal })),
      ]);
      return new Forecast(impact, lineage);
    },
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false,
  });
}

export function useEvaluation() {
  return useQuery({
    queryKey: ["evaluation"],
    queryFn: () => answerTo(api.GET("/api/v1/impact/evaluation")),
  });
}

export function usePatterns(limit?: number) {
  return useQuery({
    queryKey: ["patterns", limit],
    queryFn: () => answerTo(api.GET("/api/v1/patterns", { params: { query: { limit } } })),
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false,
  });
}

/** Datasets and columns. More are asked for than are kept, since jobs come between the two. */
export function useSubjects(text: string) {
  const params = { query: { q: text, limit: 5 * MAX_MATCHES } };
  return useQuery({
    queryKey: ["subjects", text],
    queryFn: async ({ signal }) => {
      const { matches } = await answerTo(api.GET("/api/v1/search", { params, signal }));
      return matches.filter(({ kind }) => kind !== "job").slice(0, MAX_MATCHES);
    },
    enabled: text !== "",
    placeholderData: keepPreviousData,
  });
}

/** Empty unless one job writes the dataset, since only then can new SQL be compared with it. */
export function useCurrentSql(id: string) {
  return useQuery({
    queryKey: ["current SQL", id],
    queryFn: async () => {
      const query = { name: id, upstream: true, depth: 1 };
      const { edges } = await answerTo(api.GET("/api/v1/lineage", { params: { query } }));
      const [job_id, ...others] = new Set(edges.map((edge) => edge.job_id));
      if (!job_id || others.length > 0) return "";
      const params = { path: { job_id } };
      return (await answerTo(api.GET("/api/v1/jobs/{job_id}", { params }))).sql ?? "";
    },
  });
}
