//! Has netfilter drop the originals of the RoCE packets that workers copy from the LAN interface.
//!
//! The routing rules would drop them too, but only after connection tracking and a route lookup.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use farqp_wire::IpPacket;
use farqp_wire::roce::UDP_PORT;
use futures_util::TryStreamExt;
use ipnet::IpNet;
use netlink_packet_netfilter::nftables::{
    Bitwise, ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, Immediate, InetHookNumber,
    Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage, TableAttribute,
    TableFlags, TableMessage, Verdict, VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkInfo};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::{Routing, to_io};

const TABLE: &str = "farqp";
const CHAIN: &str = "copied_roce";
/// Before defragmentation and everything after it.
const PRIORITY: i32 = -450;
/// They are tried in turn. RoCE for further prefixes is left to the routing rules.
const MAX_PREFIXES: usize = 64;
const REGISTER: Register = Register::Reg1;

/// The kernel removes the tables when this is dropped, or the process dies.
#[derive(Debug)]
pub struct Shortcut {
    _owner: Socket,
}

impl Routing {
    /// Needs `CAP_NET_ADMIN`, and nftables as of Linux 5.13. There is none on a bridge, which may run the
    /// rules before workers have their copy.
    pub async fn shortcut(&self, interface: u32, remote: &[IpNet]) -> io::Result<Option<Shortcut>> {
        let links: Vec<_> = self.0.link().get().execute().try_collect().await.map_err(to_io)?;
        let attributes = |index| {
            links.iter().filter(move |link| link.header.index == index).flat_map(|link| &link.attributes)
        };
        let is_bridge = |attribute: &_| matches!(attribute, LinkAttribute::LinkInfo(info) if info.contains(&LinkInfo::Kind(InfoKind::Bridge)));
        let is_bridged = attributes(interface).any(|attribute| match attribute {
            LinkAttribute::Link(below) => attributes(*below).any(is_bridge),
            own => is_bridge(own),
        });
        (!is_bridged).then(|| Shortcut::open(interface, remote)).transpose()
    }
}

impl Shortcut {
    fn open(interface: u32, remote: &[IpNet]) -> io::Result<Self> {
        let mut batch = Vec::new();
        append(&mut batch, NetfilterProtoFamily::Unspec, ControlMessage::BatchBegin);
        for &prefix in remote.iter().take(MAX_PREFIXES) {
            let family =
                if prefix.addr().is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
            // A table or chain that exists is left as it is.
            [table(), chain(), rule(interface, prefix)]
                .into_iter()
                .for_each(|part| append(&mut batch, family, part));
        }
        append(&mut batch, NetfilterProtoFamily::Unspec, ControlMessage::BatchEnd);

        let socket = Socket::new(NETLINK_NETFILTER)?;
        socket.set_non_blocking(true)?;
        socket.send(&batch, 0)?;
        // The kernel is done when `send` returns, and answers only to refuse.
        match socket.recv_from_full() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Self { _owner: socket }),
            answer => {
                match NetlinkMessage::<NetfilterMessage>::deserialize(&answer?.0).map(|read| read.payload) {
                    Ok(NetlinkPayload::Error(error)) => Err(error.to_io()),
                    _ => Err(ErrorKind::InvalidData.into()),
                }
            }
        }
    }
}

fn append(batch: &mut Vec<u8>, family: NetfilterProtoFamily, part: impl Into<NetfilterMessageInner>) {
    let header = NetfilterHeader::new(family, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
    let mut message = NetlinkMessage::from(NetfilterMessage::new(header, part));
    message.header.flags = NLM_F_REQUEST | NLM_F_CREATE;
    message.finalize();
    let start = batch.len();
    batch.resize(start + message.buffer_len(), 0);
    message.serialize(&mut batch[start..]);
}

fn table() -> NfTablesMessage {
    let attributes = vec![TableAttribute::Name(TABLE.into()), TableAttribute::Flags(TableFlags::Owner)];
    NfTablesMessage::NewTable(TableMessage { attributes })
}

fn chain() -> NfTablesMessage {
    let hook = vec![Hook::Number(InetHookNumber::PreRouting.into()), Hook::Priority(PRIORITY as u32)];
    let attributes = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(CHAIN.into()),
        ChainAttribute::Hook(hook),
    ];
    NfTablesMessage::NewChain(ChainMessage { attributes })
}

/// `iif INTERFACE ip daddr PREFIX udp dport 4791 drop`
fn rule(interface: u32, prefix: IpNet) -> NfTablesMessage {
    let octets = |address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let (network, mask) = (octets(prefix.network()), octets(prefix.netmask()));
    let len = mask.len() as u32;
    let load = |base: i32, offset, len| {
        let place = [Payload::Base(base as u32), Payload::Offset(offset), Payload::Len(len)];
        Expressions::Payload([&[Payload::DestinationRegister(REGISTER)][..], &place].concat())
    };
    let require = |value: Vec<u8>| {
        let value = Cmp::Data(DataAttribute::Value(value));
        Expressions::Cmp(vec![Cmp::SourceRegister(REGISTER), Cmp::Op(Operator::Equal), value])
    };
    let drop = DataAttribute::Verdict(vec![VerdictAttribute::Code(Verdict::Other(libc::NF_DROP as u32))]);
    let meta = |key| Expressions::Meta(vec![Meta::DestinationRegister(REGISTER), Meta::Key(key)]);
    let expressions = [
        meta(MetaKey::Iif),
        require(interface.to_ne_bytes().into()),
        load(libc::NFT_PAYLOAD_NETWORK_HEADER, if prefix.addr().is_ipv4() { 16 } else { 24 }, len),
        Expressions::Bitwise(vec![
            Bitwise::SourceRegister(REGISTER),
            Bitwise::DestinationRegister(REGISTER),
            Bitwise::Length(len),
            Bitwise::Xor(DataAttribute::Value(vec![0; mask.len()])),
            Bitwise::Mask(DataAttribute::Value(mask)),
        ]),
        require(network),
        meta(MetaKey::L4Proto),
        require(vec![IpPacket::UDP]),
        load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
        require(UDP_PORT.to_be_bytes().into()),
        Expressions::Immediate(vec![
            Immediate::DestinationRegister(Register::Verdict),
            Immediate::Data(drop),
        ]),
    ];
    NfTablesMessage::NewRule(RuleMessage {
        attributes: vec![
            RuleAttribute::Table(TABLE.into()),
            RuleAttribute::Chain(CHAIN.into()),
            RuleAttribute::Expressions(expressions.map(Into::into).into()),
        ],
    })
}
