//! What is compared: the ways to get bytes from one site to the other.

use super::series::Series;
use crate::rig::gateway::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Carrier {
    Plain,
    Exact,
    Early,
    WireguardGo,
    Boringtun,
    Quinn,
    Bbr,
    Cubic,
    Mptcp,
    Kcptun,
}

impl Carrier {
    pub fn label(self) -> &'static str {
        match self {
            Self::Plain => "plain RoCE",
            Self::Exact => "farqp",
            Self::Early => "farqp, early",
            Self::WireguardGo => "wireguard-go",
            Self::Boringtun => "boringtun",
            Self::Quinn => "quinn relay",
            Self::Bbr => "TCP BBR",
            Self::Cubic => "TCP CUBIC",
            Self::Mptcp => "MPTCP",
            Self::Kcptun => "kcptun",
        }
    }

    /// Whatever is not farqp runs on sites that route.
    pub fn mode(self) -> Mode {
        match self {
            Self::Exact => Mode::Exact,
            Self::Early => Mode::Early,
            _ => Mode::Plain,
        }
    }

    pub fn is_farqp(self) -> bool {
        self.mode() != Mode::Plain
    }

    /// farqp's figure as a multiple of this peer's.
    pub fn farqp_over(self, figure: impl Fn(Self) -> Series) -> Series {
        if self.is_farqp() { Series::default() } else { figure(Self::Exact).over(&figure(self)) }
    }

    /// It carries TCP between the sites, and no RoCE.
    pub fn is_byte_stream(self) -> bool {
        matches!(self, Self::Bbr | Self::Cubic | Self::Mptcp | Self::Kcptun)
    }

    /// Plain routing always has jumbo frames, without which it could not carry a RoCE MTU of 4096.
    pub fn wan_mtu(self, of_others: usize) -> usize {
        if self == Self::Plain { 9000 } else { of_others }
    }
}
