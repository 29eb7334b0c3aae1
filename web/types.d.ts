// What the API answers. src/admin/openapi.json describes each field.

declare const Chart: typeof import("chart.js").Chart;

interface Key {
  id: string;
  name: string;
  account: string;
  tier: string;
  limits: Record<string, string>;
  scopes: string[];
  account_tier?: string;
  account_suspended?: boolean;
  status: "active" | "expired" | "revoked";
  created_at: string;
  expires_at: string | null;
  grace_until: string | null;
}

interface Account {
  name: string;
  tier: string | null;
  limits: Record<string, string>;
  billing_day: number | null;
  time_zone: string | null;
  status: "active" | "suspended";
  active_keys?: number;
}

interface AccountUsage {
  account: Account;
  tier: string;
  partial: boolean;
  budgets: Gauge[];
  usage: Usage;
}

interface KeyMatches {
  keys: Key[];
  next: string | null;
  matches: number;
  more_match: boolean;
  by_secret: boolean;
}

interface KeyRate {
  name: string;
  usual: string | null;
  own: string | null;
  own_applies: boolean;
  own_is_lower: boolean;
  times: Record<string, string>;
}

interface KeyPreview {
  tier: string;
  expires_at: string | null;
  rates: KeyRate[];
}

interface Limit {
  name: string;
  kind: "token_bucket" | "sliding_window" | "fixed_window" | "leaky_bucket" | "concurrent";
  counts: "cost" | "requests" | "tokens" | "input_tokens" | "output_tokens" | "money";
  rate: string;
  limit: number;
  window: number;
  per: string;
  shadow: boolean;
  tiers?: Record<string, { rate: string; limit: number }>;
  over?: string;
  terms?: string[];
}

interface Webhook {
  host: string;
  failing: boolean;
  waiting: number;
  delivered: number;
  failures: number;
  dropped: number;
}

interface Budget extends Limit {
  overage?: number;
  remaining: number;
  reset: number;
  banned: boolean;
  exhausted_in: number | null;
}

type State = "ok" | "near" | "refused" | "banned";

interface Share {
  name: string;
  units: number;
}

interface Spenders {
  period: number;
  partial: boolean;
  units: number;
  own_units: number;
  endpoints: Share[];
  call_sites: Share[];
  callers: Share[];
}

interface Gauge extends Budget {
  state: State;
  spent: number;
  cost: number;
  retry_after: number;
  retry_after_lift: number;
  binds: boolean;
  on_routes: boolean;
  address: string | null;
  remedies: ("lift" | "raise" | "reset" | "tier" | "configure" | "wait")[];
  spenders: Spenders | null;
}

interface LimitCount {
  time: string;
  caller: string;
  limit: string;
  count: number;
  error: number;
}

interface Verdict {
  state: State;
  retry_after: number;
  ban?: Ban;
  suspended_account?: string;
  limits: Gauge[];
  refusals: LimitCount[];
}

interface Route {
  match: string[];
  conditions?: string;
  deny?: boolean;
  scope?: string[];
  cost: number | null;
  cost_header?: string;
  exempt: boolean;
  limits: Limit[];
}

interface Counts {
  admitted: number;
  refused: number;
  rejected: number;
  units: number;
  peak: number;
}

interface Item extends Counts {
  name: string;
  error: number;
}

interface Top {
  items: Item[];
  other: number;
}

interface Refusal {
  time: string;
  count: number;
  caller: string;
  limit: string;
  endpoint: string;
  call_site: string;
  address: string;
  error: number;
}

interface Advice {
  kind: string;
  caller: string;
  time: string;
  title: string;
  evidence: string;
  remedy: string;
  endpoint: string;
  call_site: string;
}

interface Usage {
  from: number;
  to: number;
  step: number;
  totals: Counts;
  series: (Counts & { time: number })[];
  endpoints: Top;
  call_sites: Top;
  callers: Top;
  refusals: Refusal[];
  refused_by: LimitCount[];
  unlisted: { refusals: number; refused_by: boolean; shadow: boolean };
  shadow: Refusal[];
  advice: Advice[];
}

interface Pace {
  pace: number;
  last_minute: Counts;
  budgets: Budget[];
  verdict: Verdict;
}

interface Standing extends Pace {
  caller: string;
  key: Key | null;
}

interface IssuedUsage extends Pace {
  key: Key;
  usage: Usage;
}

interface CallerUsage extends Standing {
  usage: Usage;
}

interface OwnUsage extends Pace {
  key: Pick<Key, "id" | "name" | "tier" | "expires_at"> | null;
  usage: Usage;
  limits: Limit[];
  cost: number;
  routes: Route[];
  has_statement: boolean;
  support_url: string | null;
}

interface Ban {
  subject: string;
  limit: string;
  seconds_left: number;
  strikes: number;
}

interface BanWait {
  retry_after_lift: number;
  retry_after_lift_most: number;
}

type Grouping = "account" | "key" | "day" | "model";
type StatementCount = "requests" | "refusals" | "units" | "tokens" | "money" | "overage" | "overage_money";
type StatementLine = Partial<Record<Grouping, string | null>> & Record<StatementCount, number>;

interface Status {
  version: string;
  token: { name: string; role: Role };
  started_at: string;
  file: string | null;
  listen: string[];
  shadow: boolean;
  keys: number;
  store_failing: boolean;
  meters_tokens: boolean;
  default_tier: string;
  anonymous_tier: string;
  tiers: { name: string; limits: Limit[] }[];
  limits: Limit[];
  built_in_limits: Limit[];
  time_zone: string;
  webhook: Webhook | null;
  issuers: { issuer: string; audiences: string[]; keys: number; read_at: string | null; error: string | null }[];
  cost: number;
  cost_header: string | null;
  routes: Route[];
}

// What the pages are made of: see lib/dom.js.

interface Tag {
  name: string;
  props: Record<string, any>;
  children: (Tag | string)[];
}

type Content = Tag | string | number | false | null | undefined | Content[];

/** Shows a caller's id as its name, with a link to its page. */
type ShowCaller = (caller: string) => Content;
