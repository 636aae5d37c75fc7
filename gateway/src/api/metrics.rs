//! The status as Prometheus metrics. Labels come from the config, the agents and enums, never from traffic.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use farqp_client::agent::{Leg, Probe};
use farqp_engine::tunnel::{ClassStats, PathState, PathStats, WireBytes};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use strum::VariantArray;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::hosts::{HostState, HostStatus};
use crate::supervisor::Gateway;
use crate::telemetry::{GatewayStatus, Status, TunnelStatus};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name without `farqp_` and `_total`, a type, a help text, and how to read it.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);
type Labels = Vec<(&'static str, String)>;

#[rustfmt::skip]
const OF_GATEWAY: &[Metric<GatewayStatus>] = &[
    ("uptime_seconds", Gauge, "Time since the start.", |g| g.uptime_secs),
    ("standby", Gauge, "1 while another gateway holds the floating address.", |g| g.standby.into()),
    ("draining", Gauge, "1 while getting ready for a restart.", |g| g.draining.into()),
    ("restarted_after_crash_in_early", Gauge, "1 if the last process died while allowed to complete early.",
        |g| g.restarted_after_crash_in_early.into()),
    ("worker_busy_seconds", Counter, "Time that the workers were not waiting.", |g| g.worker.busy_secs),
    ("worker_load", Gauge, "The busy share of the busiest worker's last two seconds.", |g| g.worker_load),
    ("socket_drops", Counter, "Arrivals that found a WAN socket full.", |g| g.worker.wan_receive_drops as f64),
    ("wan_send_errors", Counter, "Batches that the kernel refused to send.", |g| g.worker.wan_send_errors as f64),
    ("lan_receive_drops", Counter, "LAN packets that found a worker's queue full.",
        |g| g.worker.lan_receive_drops as f64),
    ("lan_send_errors", Counter, "Packets that the LAN port refused.", |g| g.worker.lan_send_errors as f64),
];

#[rustfmt::skip]
const OF_TUNNEL: &[Metric<TunnelStatus>] = &[
    ("tunnel_up", Gauge, "1 while the tunnel can carry traffic.", |t| t.wan.up.into()),
    ("tunnel_rtt_seconds", Gauge, "The round trip on the best path.", |t| t.wan.rtt_ms / 1e3),
    ("tunnel_loss_before_fec_ratio", Gauge, "Recent datagrams that were lost.", |t| t.wan.loss_before_fec),
    ("tunnel_loss_after_fec_ratio", Gauge, "Recent datagrams lost and not restored.", |t| t.wan.loss_after_fec),
    ("tunnel_goodput_tx_bytes", Counter, "RDMA payload delivered there.", |t| t.rdma.goodput_tx_bytes as f64),
    ("tunnel_goodput_rx_bytes", Counter, "RDMA payload delivered here.", |t| t.rdma.goodput_rx_bytes as f64),
    ("tunnel_repaired_datagrams", Counter, "Datagrams restored here from parity.", |t| t.wan.repaired_datagrams as f64),
    ("tunnel_relayed_tx_packets", Counter, "Packets relayed untouched to there.", |t| t.rdma.relayed_tx_packets as f64),
    ("tunnel_relayed_rx_packets", Counter, "Packets relayed untouched to here.", |t| t.rdma.relayed_rx_packets as f64),
    ("tunnel_duplicate_requests", Counter, "Requests that local hosts resent.", |t| t.rdma.duplicate_requests as f64),
    ("tunnel_lan_resends", Counter, "Packets sent again on this LAN.", |t| t.rdma.lan_resends as f64),
    ("tunnel_sequence_naks_sent", Counter, "Sequence NAKs to local hosts.", |t| t.rdma.sequence_naks_sent as f64),
    ("tunnel_rnr_naks_received", Counter, "RNR NAKs from local hosts.", |t| t.rdma.rnr_naks_received as f64),
    ("tunnel_cnps_sent", Counter, "CNPs to local hosts.", |t| t.rdma.cnps_sent as f64),
    ("tunnel_cnps_received", Counter, "CNPs from local hosts.", |t| t.rdma.cnps_received as f64),
    ("tunnel_flows_opened", Counter, "Flows begun.", |t| t.rdma.flows_opened as f64),
    ("tunnel_flows_failed", Counter, "Flows ended with requests undelivered.", |t| t.rdma.flows_failed as f64),
    ("tunnel_at_risk_bytes", Gauge, "Completed early and not yet confirmed.", |t| t.rdma.bytes_at_risk as f64),
    ("tunnel_early_lost_bytes", Counter, "Completed early and never confirmed.", |t| t.rdma.early_lost_bytes as f64),
    ("tunnel_early_flows_interrupted", Counter, "Early flows that were open when this gateway died.",
        |t| t.rdma.early_flows_interrupted as f64),
    ("tunnel_memory_bytes", Gauge, "All that the tunnel holds.", |t| t.memory_bytes as f64),
    ("tunnel_handshakes", Counter, "Handshakes completed.", |t| t.peer.completed_handshakes as f64),
    ("tunnel_failed_handshakes", Counter, "Handshakes begun and not completed.", |t| t.peer.failed_handshakes as f64),
    ("tunnel_refused_handshakes", Counter, "Handshakes past the limit.", |t| t.peer.refused_handshakes as f64),
];

#[rustfmt::skip]
const OF_PATH: &[Metric<PathStats>] = &[
    ("path_up", Gauge, "1 unless the path is down.", |p| (p.state != PathState::Down).into()),
    ("path_rtt_seconds", Gauge, "The round trip.", |p| p.rtt_ms / 1e3),
    ("path_base_rtt_seconds", Gauge, "The round trip without queues.", |p| p.base_rtt_ms / 1e3),
    ("path_mtu_bytes", Gauge, "The largest IP packet known to pass.", |p| p.mtu as f64),
    ("path_window_bytes", Gauge, "The congestion window.", |p| p.window_bytes as f64),
    ("path_arrived_datagrams", Counter, "Datagrams that arrived.", |p| p.datagrams.arrived as f64),
    ("path_lost_datagrams", Counter, "Datagrams that were lost.", |p| p.datagrams.lost as f64),
    ("path_unrepaired_datagrams", Counter, "Datagrams lost and not restored.", |p| p.datagrams.unrepaired as f64),
    ("path_marked_datagrams", Counter, "Datagrams that were marked CE.", |p| p.datagrams.congestion_marked as f64),
];

const OF_CLASS: &[Metric<ClassStats>] = &[
    ("class_sent_bytes", Counter, "Sent in the class.", |c| c.sent_bytes as f64),
    ("class_queued_bytes", Gauge, "Waiting in the class.", |c| c.queued_bytes as f64),
];

#[rustfmt::skip]
const OF_HOST: &[Metric<HostStatus>] = &[
    ("host_agent_up", Gauge, "1 while the host's agent reports.", |h| (h.state != HostState::Silent).into()),
    ("host_errors", Gauge, "Checks that fail on the host.", |h| h.findings.iter().filter(|c| c.is_error()).count() as f64),
    ("host_qps", Gauge, "Connected RC QPs on the host.", |h| h.processes.iter().map(|p| p.qps as f64).sum()),
];

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new().routes(routes!(metrics))
}

/// Metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "status",
    responses((status = 200, description = "The metrics.", body = String, content_type = "text/plain")))]
async fn metrics(State(gateway): State<Gateway>) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("farqp");
    registry.register_collector(Box::new(Scrape(gateway.status(), gateway.hosts().statuses())));
    let mut body = String::new();
    prometheus_text::encode(&mut body, &registry).expect("a String takes any text");
    ([(header::CONTENT_TYPE, TEXT_FORMAT)], body)
}

#[derive(Debug)]
struct Scrape(Arc<Status>, Vec<HostStatus>);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let Status { gateway, tunnels } = &*self.0;
        let tunnels: Vec<_> =
            tunnels.iter().map(|tunnel| (vec![("tunnel", tunnel.name.clone())], tunnel)).collect();
        let paths = expand(&tunnels, "path", |tunnel| tunnel.wan.paths.iter().enumerate());
        let classes =
            expand(&tunnels, "class", |tunnel| tunnel.wan.classes.iter().map(|class| (&class.name, class)));
        let whole = [(Labels::new(), gateway)];

        let mut out = Output(encoder);
        out.table(OF_GATEWAY, &whole)?;
        out.table(OF_TUNNEL, &tunnels)?;
        out.table(OF_PATH, &paths)?;
        out.table(OF_CLASS, &classes)?;
        out.hosts(&self.1, &self.0)?;

        let version = expand(&whole, "version", |gateway| [(gateway.version, 1.0)]);
        out.family("build_info", Gauge, "The version of farqp.", version)?;
        let drops = expand(&whole, "reason", |gateway| gateway.drops.into_iter().map(by_name));
        out.family("drops", Counter, "Packets that reached no tunnel, or that a peer may not send.", drops)?;
        let drops = expand(&tunnels, "reason", |tunnel| tunnel.wan.drops.into_iter().map(by_name));
        out.family("tunnel_wan_drops", Counter, "Datagrams and relayed packets dropped.", drops)?;
        let drops = expand(&tunnels, "reason", |tunnel| tunnel.rdma.drops.into_iter().map(by_name));
        out.family("tunnel_rdma_drops", Counter, "LAN packets dropped.", drops)?;
        let sent = expand(&paths, "part", |path| parts(path.sent_bytes));
        out.family("path_sent_bytes", Counter, "Sent on the WAN, IP headers included.", sent)?;
        let flows = expand(&tunnels, "role", |t| {
            [("near", t.rdma.near_flows as f64), ("far", t.rdma.far_flows as f64)]
        });
        out.family("tunnel_flows", Gauge, "Flows now.", flows)?;
        let used = expand(&tunnels, "limit", |tunnel| {
            tunnel.limits.uses(&tunnel.rdma).map(|usage| (usage.key, usage.used as f64 / usage.limit as f64))
        });
        out.family("tunnel_limit_used_ratio", Gauge, "How much of each limit is in use.", used)
    }
}

fn by_name((reason, count): (impl Into<&'static str>, u64)) -> (&'static str, f64) {
    (reason.into(), count as f64)
}

fn parts(WireBytes { payload, headers, parity, resends }: WireBytes) -> [(&'static str, f64); 4] {
    [("payload", payload), ("headers", headers), ("parity", parity), ("resends", resends)].map(by_name)
}

/// Splits each series into several, told apart by one more label.
fn expand<'a, T, Value: ToString, Inner, Items: IntoIterator<Item = (Value, Inner)>>(
    series: &[(Labels, &'a T)],
    label: &'static str,
    split: impl Fn(&'a T) -> Items,
) -> Vec<(Labels, Inner)> {
    let mut expanded = Vec::new();
    for (labels, outer) in series {
        let with = |value: Value| [&labels[..], &[(label, value.to_string())]].concat();
        expanded.extend(split(outer).into_iter().map(|(value, inner)| (with(value), inner)));
    }
    expanded
}

struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    fn hosts(&mut self, hosts: &[HostStatus], status: &Status) -> fmt::Result {
        let hosts: Vec<_> = hosts.iter().map(|host| (vec![("host", host.name.clone())], host)).collect();
        self.table(OF_HOST, &hosts)?;

        let probes = expand(&hosts, "remote", |host| host.probes.iter().map(|probe| (probe.remote, probe)));
        let probes = expand(&probes, "tunnel", |probe: &Probe| {
            let tunnel = status.tunnels.iter().find(|tunnel| tunnel.reaches(probe.remote));
            [(tunnel.map_or("", |tunnel| &tunnel.name), probe)]
        });
        let success: Metric<Probe> =
            ("probe_success", Gauge, "1 if the latest probe passed.", |probe| probe.failure.is_none().into());
        self.table(&[success], &probes)?;
        let latencies =
            probes.iter().filter_map(|(labels, probe)| Some((labels.clone(), probe.latency_ms? / 1e3)));
        self.family("probe_latency_seconds", Gauge, "A READ's median round trip.", latencies.collect())?;
        let legs = expand(&probes, "leg", |probe| {
            let failed = probe.failure.as_ref().map(|failure| failure.leg);
            Leg::VARIANTS.iter().map(move |&leg| by_name((leg, (failed == Some(leg)).into())))
        });
        self.family("probe_failed", Gauge, "1 for the leg on which the latest probe failed.", legs)
    }

    fn table<T>(&mut self, metrics: &[Metric<T>], series: &[(Labels, &T)]) -> fmt::Result {
        metrics.iter().try_for_each(|&(name, kind, help, read)| {
            self.family(
                name,
                kind,
                help,
                series.iter().map(|(labels, item)| (labels.clone(), read(item))).collect(),
            )
        })
    }

    fn family(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        series: Vec<(Labels, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.iter().try_for_each(|(labels, value)| {
            let mut metric = family.encode_family(labels)?;
            match kind {
                Counter => metric.encode_counter::<NoLabelSet, _, u64>(value, None),
                _ => metric.encode_gauge(value),
            }
        })
    }
}
