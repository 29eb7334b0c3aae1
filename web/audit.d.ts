// Admin tokens, and the answer of GET /v1/audit.

type Role = "read" | "keys" | "admin";

interface AuditEntry {
  id: string;
  time: string;
  actor: string | null;
  sudo_user?: string;
  via: "api" | "command" | "signal" | "start";
  from: string;
  action: string;
  target: string | null;
  outcome: "done" | "unknown";
  details: Record<string, unknown>;
  before?: Record<string, unknown>;
}
