// The answer of GET /v1/waiting.

interface Waiter {
  caller: string;
  account: string | null;
  tier: string;
  reason: "capacity" | "leaky_bucket" | "flood";
  cause: string | null;
  requests: number;
  longest_wait: number;
}

interface Capacity {
  name: string;
  requests: number | null;
  auto: boolean;
  rate: string | null;
  in_flight: number;
  waiting: number;
  in_flight_elsewhere: number;
  waiting_elsewhere: number;
  refused: number;
}

interface Resource {
  name: "sockets" | "connections" | "buffers";
  used: number;
  cap: number;
  busy_gave_way: number;
}

interface Waiting {
  callers: Waiter[];
  capacities: Capacity[];
  resources: Resource[];
}
