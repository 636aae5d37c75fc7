//! With `TRACE=1`, a line for each LAN packet and event, stamped in virtual time.

use std::fmt::Arguments;

use farqp_base::Instant;
use farqp_wire::roce::{CmMessage, RocePacket};

use super::{Direction, HostId, Sim};

impl Sim {
    /// Adds a test's own line to the trace.
    pub fn trace(&self, text: Arguments) {
        if self.is_tracing {
            line(self.now, text);
        }
    }
}

pub(super) fn line(now: Instant, text: Arguments) {
    eprintln!("{:11.6} {text}", now.as_secs_f64());
}

pub(super) fn packet(now: Instant, host: HostId, direction: Direction, bytes: &[u8]) {
    let arrow = if direction == Direction::FromHost { "->" } else { "<-" };
    let text = RocePacket::parse(bytes).map_or("not RoCE".into(), describe);
    line(now, format_args!("host {} {arrow} {text}", host.0));
}

fn describe(packet: RocePacket) -> String {
    let what = if let Some(rc) = packet.rc() {
        let aeth = rc.aeth().map(|aeth| format!(" {:?} msn {}", aeth.syndrome, aeth.msn)).unwrap_or_default();
        let reth = rc.reth().map(|reth| format!(" len {}", reth.len)).unwrap_or_default();
        let ack_req = if rc.ack_req() { " AckReq" } else { "" };
        format!("psn {} {:?}{aeth}{reth}{ack_req}", rc.psn(), rc.opcode())
    } else if let Some(message) = CmMessage::parse(&packet) {
        format!("{:?}", message.kind)
    } else if packet.is_cnp() {
        "CNP".into()
    } else {
        format!("opcode {:#04x}", packet.opcode_byte())
    };
    format!("{} > {} qp {} {what}", packet.ip().source(), packet.ip().destination(), packet.dest_qpn())
}
