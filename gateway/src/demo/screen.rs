//! Shows the demo's figures: redrawn in place on a terminal, and a line at a time elsewhere.

use std::io::{self, IsTerminal, Write};

use super::api::Demo;
use super::hosts::Reading;
use crate::telemetry::TunnelStatus;

const BAR_CELLS: usize = 30;

#[derive(Default)]
pub struct Screen {
    lines_drawn: usize,
}

impl Screen {
    pub fn show(&mut self, demo: &Demo, tunnel: Option<&TunnelStatus>) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if !out.is_terminal() {
            return writeln!(out, "{}", log_line(demo));
        }
        if self.lines_drawn > 0 {
            // Up to the panel's first line, and clear from there.
            write!(out, "\x1b[{}F\x1b[J", self.lines_drawn)?;
        }
        let lines = panel(demo, tunnel);
        self.lines_drawn = lines.len();
        writeln!(out, "{}", lines.join("\n"))
    }
}

fn latency(ms: Option<f64>) -> String {
    ms.map_or("-".into(), |ms| format!("{ms:.0} ms"))
}

fn log_line(demo: &Demo) -> String {
    let part = |reading: &Reading| {
        format!("{:.1} Mb/s, 4 KiB p99 {}", reading.goodput_bps / 1e6, latency(reading.latency_p99_ms))
    };
    format!("farqp {} | plain RoCE {}", part(&demo.readings.farqp), part(&demo.readings.plain))
}

/// No line is wider than 80 columns, or redrawing would lose count.
fn panel(Demo { conditions, readings }: &Demo, tunnel: Option<&TunnelStatus>) -> Vec<String> {
    let row = |name: &str, reading: &Reading| {
        let share = (reading.goodput_bps / conditions.rate_bps as f64).min(1.0);
        let bar = "█".repeat((share * BAR_CELLS as f64).round() as usize);
        let (mbps, [p50, p99]) =
            (reading.goodput_bps / 1e6, [reading.latency_p50_ms, reading.latency_p99_ms].map(latency));
        format!("{name:<10}  {bar:·<BAR_CELLS$} {mbps:>7.1} Mb/s  {p50:>8} {p99:>8}")
    };
    let tunnel = tunnel.filter(|tunnel| tunnel.wan.up).map_or("down".into(), |tunnel| {
        let [before, after] =
            [tunnel.wan.loss_before_fec, tunnel.wan.loss_after_fec].map(|loss| loss * 100.0);
        format!("RTT {:.0} ms, loss {before:.1}% before FEC and {after:.1}% after", tunnel.wan.rtt_ms)
    });
    vec![
        format!(
            "{:<10}  {:.0} Mb/s, RTT {:.0} ms, {:.1}% loss each way{}",
            "WAN",
            conditions.rate_bps as f64 / 1e6,
            conditions.rtt_ms,
            conditions.loss * 100.0,
            if conditions.cut { ", main path cut" } else { "" },
        ),
        format!("{:<10}  {tunnel}", "Tunnel"),
        String::new(),
        format!(
            "{:<10}  {:<BAR_CELLS$} {:>10}{:>12} {:>8}",
            "", "1 MiB WRITEs, every byte checked", "", "4 KiB p50", "p99"
        ),
        row("farqp", &readings.farqp),
        row("plain RoCE", &readings.plain),
    ]
}
