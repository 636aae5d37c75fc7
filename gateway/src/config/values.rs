//! The config's values that are written as text. A parse error says what to write instead.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{Object, RefOr, Schema, Type};

use crate::keys::PublicKey;

pub const DEFAULT_PORT: u16 = 4792;
const MAX_NAME_CHARS: usize = 64;

/// Reads each type with `FromStr`, writes it with `Display`, and describes it for OpenAPI.
macro_rules! written_as_text {
    ($($type:ty: $description:literal, like $example:literal;)*) => {$(
        impl utoipa::PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                Object::builder().schema_type(Type::String).description(Some($description)).examples([$example]).into()
            }
        }

        impl utoipa::ToSchema for $type {}

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                trimmed(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

written_as_text! {
    Name: "Any text of 1 to 64 characters.", like "b";
    Address: "An IP address and a port.", like "192.0.2.1:4792";
    Prefix: "An IPv4 or IPv6 network, or one address.", like "10.2.0.0/24";
    Rate: "Bits per second, with a unit.", like "2.5 Gbit";
    Size: "Bytes, with a unit.", like "512 MiB";
    Completion: "`exact` or `early`.", like "exact";
    Fec: "`auto` or `off`.", like "auto";
    PublicKey: "A site's public key.", like "ed25519:tJxwYCwyBq4ZRfJc/oK3bnVAZ3P77IjjsgWsG629VD0=";
}

pub fn trimmed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(String::deserialize(deserializer)?.trim().into())
}

/// Any text. Whatever shows it must quote it.
#[derive(Clone, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.chars().count() {
            1..=MAX_NAME_CHARS => Ok(Self(text.into())),
            count => Err(format!("this has {count} characters; write a name of 1 to {MAX_NAME_CHARS}")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// An IP address and a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let with_port = |ip| SocketAddr::new(ip, DEFAULT_PORT);
        match (text.parse::<SocketAddr>(), text.trim_matches(['[', ']']).parse::<IpAddr>()) {
            (Ok(address), _) if address.ip().is_multicast() => {
                Err(format!("{text:?} is a multicast address; write the address of one machine"))
            }
            (Ok(address), _) => Ok(Self(address)),
            (_, Ok(ip)) => Err(format!("{text:?} has no port; write \"{}\"", with_port(ip))),
            _ => Err(format!(
                "{text:?} is not an IP address and a port; write \"10.9.0.2:{DEFAULT_PORT}\" or \
                 \"[2001:db8::2]:{DEFAULT_PORT}\" (host names are not looked up)"
            )),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix(pub IpNet);

impl Prefix {
    pub fn overlaps(self, other: IpNet) -> bool {
        self.0.contains(&other) || other.contains(&self.0)
    }
}

pub fn networks(prefixes: &[Prefix]) -> Vec<IpNet> {
    prefixes.iter().map(|prefix| prefix.0).collect()
}

impl FromStr for Prefix {
    type Err = String;

    /// A bare address is one host. The address goes through std, which refuses "010" as ambiguous.
    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.split_once('/') {
            Some((ip, len)) => {
                ip.parse().ok().zip(len.parse().ok()).and_then(|(ip, len)| IpNet::new(ip, len).ok())
            }
            None => text.parse::<IpAddr>().ok().map(IpNet::from),
        };
        match parsed {
            Some(net) if net == net.trunc() => Ok(Self(net)),
            Some(net) => Err(format!(
                "{text:?} has bits set past its length; write \"{}\" for the network or \"{}\" for the host",
                net.trunc(),
                net.addr()
            )),
            None => Err(format!(
                "{text:?} is not a prefix; write one like \"10.2.0.0/24\" or \"2001:db8:2::/64\""
            )),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Bits per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub struct Rate(pub u64);

const RATE_UNITS: [(&str, u64); 5] =
    [("Tbit", 1_000_000_000_000), ("Gbit", 1_000_000_000), ("Mbit", 1_000_000), ("kbit", 1000), ("bit", 1)];

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["B", "B/s", "Bps"].iter().any(|bytes| text.ends_with(bytes)) {
            return Err(format!("{text:?} may mean bytes or bits; write bits per second, like \"10 Gbit\""));
        }
        let lower = text.to_lowercase();
        let spellings = ["bits/s", "bit/s", "bits", "bit", "bps", "b/s", "b"];
        let stem = spellings.iter().find_map(|unit| lower.strip_suffix(unit));
        let stem = stem.or(lower.ends_with(['k', 'm', 'g', 't']).then_some(&lower));
        stem.and_then(|stem| parse_quantity(&format!("{stem}bit"), &RATE_UNITS))
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a rate; write one like \"500 Mbit\" or \"2.5 Gbit\""))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_quantity(f, self.0, &RATE_UNITS)
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub struct Size(pub u64);

const SIZE_UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_quantity(text, &SIZE_UNITS)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size; write one like \"512 MiB\" or \"2 GiB\""))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_quantity(f, self.0, &SIZE_UNITS)
    }
}

fn parse_quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let value = (number.parse::<f64>().ok()? * *scale as f64).round();
    // Up to here an f64 holds every integer.
    (value < (1u64 << 53) as f64).then_some(value as u64)
}

/// In the largest unit that keeps it exact.
fn write_quantity(f: &mut fmt::Formatter<'_>, value: u64, units: &[(&str, u64)]) -> fmt::Result {
    let exact = units.iter().find(|(_, scale)| value >= *scale && value.is_multiple_of(*scale));
    let (name, scale) = exact.unwrap_or(&units[units.len() - 1]);
    write!(f, "{} {name}", value / scale)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = no_completion)]
pub enum Completion {
    #[default]
    Exact,
    Early,
}

fn no_completion(text: &str) -> String {
    format!("{text:?} is not a completion mode; write \"exact\" or \"early\"")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = no_fec)]
pub enum Fec {
    #[default]
    Auto,
    Off,
}

fn no_fec(text: &str) -> String {
    format!("{text:?} is not a FEC setting; write \"auto\" or \"off\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_however_it_is_spelled() {
        for text in
            ["2.5 Gbit", "2.5gbit", "2.5 GBIT", "2.5 Gb/s", "2.5Gbps", "2.5G", "2500 Mbit/s", "2.5\u{a0}Gbit"]
        {
            assert_eq!(text.parse(), Ok(Rate(2_500_000_000)), "{text}");
        }
        assert_eq!(Rate(2_500_000_000).to_string(), "2500 Mbit");
    }

    #[test]
    fn an_ambiguous_quantity_is_refused() {
        for text in
            ["10", "10 GB/s", "10 GB", "10 GBps", "2,5 Gbit", "1 000 Mbit", "-1 Gbit", "Gbit", "1e99 bit", ""]
        {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
        for text in ["512", "1 G", "1,5 GiB", "99999999 TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_survives_being_written() {
        for (text, bytes) in
            [("1 gib", 1 << 30), ("1.5GiB", 3 << 29), ("2 GB", 2_000_000_000), ("7 B", 7), ("0 B", 0)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)));
            assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        }
    }
}
