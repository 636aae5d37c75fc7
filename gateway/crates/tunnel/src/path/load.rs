//! Fills the window that real traffic leaves with padding, to measure what a path can carry.

use farqp_base::Instant;
use farqp_wire::tunnel::{Frame, FrameWriter};

use super::Path;
use super::lanes::Lanes;
use crate::TestLoad;
use crate::congestion::Controller;

impl Path {
    pub fn set_test_load(&mut self, now: Instant, load: Option<TestLoad>) {
        let ports = |load: Option<TestLoad>| load.and_then(|load| load.source_ports);
        if ports(load) != ports(self.test_load) {
            self.lanes = Lanes::new(ports(load).unwrap_or(self.config.source_ports));
            // Other ports take other links, of which the window and the loss so far say nothing.
            self.congestion = Controller::new(now, self.mtu.get());
            self.judged_from = self.ledger.next_number();
        }
        self.test_load = load;
    }

    pub(super) fn test_load_until(&self) -> Option<Instant> {
        self.test_load.map(|load| load.until)
    }

    pub(super) fn end_test_load_if_due(&mut self, now: Instant) {
        if self.test_load_until().is_some_and(|until| until <= now) {
            self.set_test_load(now, None);
        }
    }
}

/// Frames that ask for a report and say nothing else.
pub fn pad(frames: &mut [u8]) {
    frames.fill(0);
    FrameWriter::new(frames).push(Frame::Probe);
}
