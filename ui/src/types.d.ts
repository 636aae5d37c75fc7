// The parts of the API's answers that the dashboard reads. /api/v1/openapi.json explains each field.

type Json = null | boolean | number | string | Json[] | JsonObject;
type JsonObject = { [key: string]: Json };
type Severity = "info" | "warning" | "error";
type PathState = "up" | "standby" | "silent" | "down";
type Counts = Record<string, number>;

interface GatewayStatus {
  name: string;
  version: string;
  public_key: string;
  time_ms: number;
  uptime_secs: number;
  draining: boolean;
  restarted_after_crash_in_early: boolean;
  probation_secs_left: number | null;
  lan: { interface: string; mtu: number; prefixes: string[] };
  worker_load: number;
  worker: {
    wan_receive_drops: number;
    wan_send_errors: number;
    lan_receive_drops: number;
    lan_send_errors: number;
  };
  drops: Counts;
}

/** What a tunnel's status and its history have in common. */
interface Figures {
  up: boolean;
  rtt_ms: number;
  loss_before_fec: number;
  loss_after_fec: number;
  goodput_tx_bps: number;
  goodput_rx_bps: number;
  wire_payload_bps: number;
  wire_headers_bps: number;
  wire_parity_bps: number;
  wire_resends_bps: number;
  path_bps: number[];
  class_bps: number[];
}

interface Point extends Figures {
  time_ms: number;
  bytes_at_risk: number;
}

interface PathStatus {
  local: string;
  remote: string | null;
  state: PathState;
  congestion: string;
  rtt_ms: number;
  base_rtt_ms: number;
  mtu: number;
  loss_before_fec: number;
  rate_capped: boolean;
}

interface Tunnel extends Figures {
  name: string;
  verdict: string;
  findings: { severity: Severity; kind: string; message: string }[];
  paths: PathStatus[];
  classes: { name: string; queued_bytes: number }[];
  session_age_secs: number | null;
  drops: Counts;
  peer: { site: { name: string; version: string; lan_mtu: number } | null };
  limits: { memory_bytes: number; flows: number };
  rdma: {
    near_flows: number;
    far_flows: number;
    flows_failed: number;
    bytes_at_risk: number;
    early_lost_bytes: number;
    held_memory_bytes: number;
    duplicate_requests: number;
    sequence_naks_sent: number;
    rnr_naks_received: number;
    lan_resends: number;
    cnps_sent: number;
    cnps_received: number;
    drops: Counts;
  };
}

interface Flow {
  tunnel: string;
  requester: string;
  requester_qpn: number | null;
  responder: string;
  responder_qpn: number;
  role: "near" | "far";
  state: "pairing" | "active" | "idle" | "stalled" | "failed";
  completion: string;
  rule: number | null;
  class: string | null;
  goodput_bps: number;
  delivered_bytes: number;
  bytes_at_risk: number;
  duplicates: number;
  limit: string | null;
  advice: string | null;
  process: (Owner & { host: string }) | null;
}

interface Owner {
  name: string;
  pid: number | null;
}

type Leg = "near_host" | "near_lan" | "tunnel" | "far_lan" | "far_host" | "unknown";

interface Probe {
  remote: string;
  latency_ms: number | null;
  failure: { leg: Leg; message: string } | null;
}

interface Host {
  name: string;
  addresses: string[];
  state: "healthy" | "faulty" | "silent";
  report_age_secs: number | null;
  agent_version: string | null;
  findings: { topic: string; verdict: "ok" | "warning" | "error"; message: string; fix: string | null }[];
  ports: { name: string; interface: string | null; is_active: boolean; roce_mtu: number }[];
  processes: (Owner & { port: string; qps: number })[];
  probes: Probe[];
}

interface JournalEvent {
  id: number;
  time_ms: number;
  severity: Severity;
  tunnel: string | null;
  message: string;
}

interface ChangeReport {
  applied: boolean;
  disturbances: { tunnel: string; reason: string; flow_count: number; flows: string[] }[];
}

interface DemoConditions {
  rtt_ms: number;
  loss: number;
  rate_bps: number;
  cut: boolean;
}

interface DemoReading {
  goodput_bps: number;
  latency_p50_ms: number | null;
  latency_p99_ms: number | null;
  failed_qps: number;
}

interface Demo {
  conditions: DemoConditions;
  farqp: DemoReading;
  plain: DemoReading;
}

interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: string;
  examples?: Json[];
  enum?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  allOf?: Schema[];
  oneOf?: Schema[];
}

interface ApiBody {
  description?: string;
  content?: Record<string, { schema?: Schema }>;
}

interface Operation {
  tags: string[];
  summary?: string;
  description?: string;
  parameters?: { name: string; in: string; description?: string; schema: Schema }[];
  requestBody?: ApiBody;
  responses: Record<string, ApiBody>;
}

interface OpenApi {
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, Schema> };
}

/** What is read once a second, whichever page is open. */
interface Snapshot {
  gateway: GatewayStatus;
  tunnels: Tunnel[];
}

interface View {
  title: string;
  element: HTMLElement;
  refresh(snapshot: Snapshot): Promise<void>;
}
