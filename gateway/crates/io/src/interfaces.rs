//! Reads how the machine's network interfaces are set up. Changes nothing, and needs no privilege.

use std::io;
use std::net::IpAddr;

use ethtool::{EthtoolAttr, EthtoolFeatureAttr, EthtoolFeatureBit, EthtoolHandle, EthtoolPauseAttr};
use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    /// Enabled, and with a carrier.
    pub is_up: bool,
    pub mtu: u32,
    pub addresses: Vec<IpAddr>,
    /// Arrivals for which the device had no room.
    pub missed_packets: u64,
    /// Offloads that are on, by the kernel's names, such as `rx-gro`.
    pub offloads: Vec<String>,
    /// Offloads that can be switched.
    pub switchable_offloads: Vec<String>,
    /// Whether it sends or obeys link-wide pause frames. `None` if the device has no such setting.
    pub pauses: Option<bool>,
}

/// Needs a tokio runtime.
pub async fn interfaces() -> io::Result<Vec<Interface>> {
    let (connection, routing, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    let (connection, mut ethtool, _) = ethtool::new_connection()?;
    tokio::spawn(connection);

    let links: Vec<_> = routing.link().get().execute().try_collect().await.map_err(io::Error::other)?;
    let addresses: Vec<_> =
        routing.address().get().execute().try_collect().await.map_err(io::Error::other)?;
    let mut interfaces = Vec::new();
    for link in links {
        let own = addresses.iter().filter(|address| address.header.index == link.header.index);
        let mut interface = describe(&link);
        // On a point-to-point link `Address` is the peer's, and only there does `Local` differ from it.
        interface.addresses.extend(own.filter_map(|address| {
            let find =
                |wanted: fn(&AddressAttribute) -> Option<IpAddr>| address.attributes.iter().find_map(wanted);
            find(|attribute| if let AddressAttribute::Local(ip) = attribute { Some(*ip) } else { None }).or(
                find(
                    |attribute| if let AddressAttribute::Address(ip) = attribute { Some(*ip) } else { None },
                ),
            )
        }));
        for setting in device_settings(&mut ethtool, &interface.name).await {
            let set = |bits: Vec<EthtoolFeatureBit>| {
                bits.into_iter().filter(|bit| bit.value).map(|bit| bit.name).collect()
            };
            match setting {
                EthtoolAttr::Feature(EthtoolFeatureAttr::Active(bits)) => interface.offloads = set(bits),
                EthtoolAttr::Feature(EthtoolFeatureAttr::Hw(bits)) => {
                    interface.switchable_offloads = set(bits)
                }
                EthtoolAttr::Pause(EthtoolPauseAttr::Rx(on) | EthtoolPauseAttr::Tx(on)) => {
                    *interface.pauses.get_or_insert(false) |= on;
                }
                _ => {}
            }
        }
        interfaces.push(interface);
    }
    Ok(interfaces)
}

fn describe(link: &LinkMessage) -> Interface {
    let is_up = link.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
    let mut interface = Interface { is_up, ..Interface::default() };
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::IfName(name) => interface.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => interface.mtu = *mtu,
            LinkAttribute::Stats64(stats) => interface.missed_packets = stats.rx_missed_errors,
            _ => {}
        }
    }
    interface
}

/// A device refuses a question about a setting that it lacks, which then is simply absent here.
async fn device_settings(ethtool: &mut EthtoolHandle, name: &str) -> Vec<EthtoolAttr> {
    let mut answers = Vec::new();
    if let Ok(features) = ethtool.feature().get(Some(name)).execute().await {
        answers.extend(features.try_collect::<Vec<_>>().await.unwrap_or_default());
    }
    if let Ok(pause) = ethtool.pause().get(Some(name)).execute().await {
        answers.extend(pause.try_collect::<Vec<_>>().await.unwrap_or_default());
    }
    answers.into_iter().flat_map(|answer| answer.payload.nlas).collect()
}
