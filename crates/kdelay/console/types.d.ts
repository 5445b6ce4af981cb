// The API's types, which .ci/lint generates from the OpenAPI document.

import type { ComponentChildren } from "preact";
import type { components, paths } from "openapi";

type Json<Part> = Part extends { content: { "application/json": infer Body } } ? Body : never;
type Success<Operation> = Operation extends { responses: infer All } ? Json<All[keyof All & (200 | 201 | 202)]> : never;
type Having<Method extends string> = {
  [Route in keyof paths]: paths[Route] extends Record<Method, object> ? Route : never;
}[keyof paths];

declare global {
  type Api = components["schemas"];
  type GetRoute = Having<"get">;
  type PostRoute = Having<"post">;
  type QueryOf<Route extends GetRoute> = paths[Route]["get"]["parameters"]["query"];
  type Got<Route extends GetRoute> = Success<paths[Route]["get"]>;
  type BodyOf<Route extends PostRoute> = Json<paths[Route]["post"]["requestBody"]>;
  type Posted<Route extends PostRoute> = Success<paths[Route]["post"]>;
  type Filters = Omit<NonNullable<QueryOf<"/count">>, "intake" | "after">;
  type Coverage = Pick<Api["Lookup"], "complete" | "missing_partitions">;

  type Content = ComponentChildren;
  type Tone = "good" | "warn" | "bad" | "held" | "plain";
  type Params = Record<string, string | number | boolean | string[] | null | undefined>;
  /** The latest value and when it came, and why the latest attempt failed. Neither while it loads. */
  type Answer<Value> = { value?: Value; at?: number; error?: Error & { isFinal?: boolean } };
  /** What long work is given, to say how far it is and to learn that nobody waits for it. */
  type Work = { signal: AbortSignal; report: (text: string, ratio?: number) => void };
  type Outcome = { tone: Tone; text: Content };
  /** What a button is about to do. Without `run`, there is nothing to do. */
  type Plan = { text: Content; verb?: string; run?: (work: Work) => Promise<Outcome> };
}
