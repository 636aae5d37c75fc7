//! Narrows down a connection's MTU, which decides how many PSNs a READ takes.

use farqp_wire::roce::{Mtu, RcPacket};

/// The MTUs that fit every packet so far. Only a FIRST or MIDDLE packet settles it.
#[derive(Clone, Copy, Debug)]
pub(super) struct PossibleMtus {
    pub least: Mtu,
    pub most: Mtu,
}

impl PossibleMtus {
    pub const ANY: Self = Self { least: Mtu::B256, most: Mtu::B4096 };

    pub fn known(self) -> Option<Mtu> {
        (self.least == self.most).then_some(self.least)
    }

    pub fn each(self) -> impl Iterator<Item = Mtu> {
        Mtu::ALL.into_iter().filter(move |mtu| (self.least..=self.most).contains(mtu))
    }

    pub fn learn(&mut self, packet: &RcPacket) {
        if self.known().is_some() {
            return;
        }
        if let Some(mtu) = packet.implied_mtu() {
            *self = Self { least: mtu, most: mtu };
        } else if let Some(fitting) = self.each().find(|mtu| mtu.bytes() as usize >= packet.payload().len()) {
            self.least = fitting;
        }
    }
}
