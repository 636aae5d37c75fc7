//! What RDMA netlink knows: each port's interface, and each QP's process. The numbers are `rdma_netlink.h`'s.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::{fs, io};

use farqp_client::agent::{Owner, Process, QpPair};
use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator, parse_string, parse_u32,
};
use netlink_sys::protocols::NETLINK_RDMA;

use super::netlink::{self, Answers};

/// `RDMA_NL_NLDEV`, above the command's ten bits.
const CLIENT: u16 = 5 << 10;
const GET_DEVICES: u16 = 1;
const GET_PORTS: u16 = 5;
const GET_QPS: u16 = 10;

const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;
const QP_TABLE: u16 = 19;
const QPN: u16 = 21;
const PEER_QPN: u16 = 22;
const QP_TYPE: u16 = 26;
const PID: u16 = 28;
const KERNEL_NAME: u16 = 29;
const INTERFACE_INDEX: u16 = 50;

const TYPE_RC: u8 = 2;

struct Message {
    command: u16,
    attributes: Vec<u8>,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        CLIENT | self.command
    }

    fn buffer_len(&self) -> usize {
        self.attributes.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.attributes);
    }
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self { command: header.message_type ^ CLIENT, attributes: payload.into() })
    }
}

#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    fn each(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        NlasIterator::new(self.0).map_while(Result::ok).map(|attribute| {
            let (kind, end) = (attribute.kind(), attribute.length().into());
            (kind, &attribute.into_inner()[NLA_HEADER_SIZE..end])
        })
    }

    fn get(self, wanted: u16) -> Option<&'a [u8]> {
        self.each().find(|&(kind, _)| kind == wanted).map(|(_, value)| value)
    }

    fn number(self, wanted: u16) -> Option<u32> {
        parse_u32(self.get(wanted)?).ok()
    }

    fn text(self, wanted: u16) -> Option<String> {
        parse_string(self.get(wanted)?).ok()
    }
}

/// Each answer to `command` about each device, with the device's name.
fn ask_devices(command: u16, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<(String, Message)>> {
    let ask = |command, attributes| netlink::ask(NETLINK_RDMA, Message { command, attributes }, Answers::All);
    let mut answers = Vec::new();
    for device in ask(GET_DEVICES, Vec::new())? {
        let device = Attributes(&device.attributes);
        let (Some(name), Some(index)) = (device.text(DEVICE_NAME), device.get(DEVICE_INDEX)) else {
            continue;
        };
        if is_wanted(&name) {
            let index = DefaultNla::new(DEVICE_INDEX, index.into());
            let mut attributes = vec![0; index.buffer_len()];
            index.emit(&mut attributes);
            // It fails if the device has just been removed.
            answers
                .extend(ask(command, attributes).into_iter().flatten().map(|answer| (name.clone(), answer)));
        }
    }
    Ok(answers)
}

/// By the port's name, like `mlx5_0/1`.
pub fn port_interfaces() -> io::Result<HashMap<String, u32>> {
    let read = |(device, port): (String, Message)| {
        let port = Attributes(&port.attributes);
        Some((format!("{device}/{}", port.number(PORT)?), port.number(INTERFACE_INDEX)?))
    };
    Ok(ask_devices(GET_PORTS, |_| true)?.into_iter().filter_map(read).collect())
}

/// Who has connected RC QPs, on every device or on the one that is named.
pub fn processes(device: Option<&str>) -> io::Result<Vec<Process>> {
    let mut owners = HashMap::new();
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (device, page) in ask_devices(GET_QPS, |name| device.is_none_or(|wanted| name == wanted))? {
        let table = Attributes(Attributes(&page.attributes).get(QP_TABLE).unwrap_or_default());
        let mut read = |qp: Attributes| {
            let peer_qpn =
                qp.number(PEER_QPN).filter(|&qpn| qpn != 0 && qp.get(QP_TYPE) == Some(&[TYPE_RC]))?;
            let owner = match qp.number(PID) {
                Some(thread) => owners.entry(thread).or_insert_with(|| process_of(thread)).clone(),
                None => Owner { name: qp.text(KERNEL_NAME)?, pid: None },
            };
            Some((
                (owner, format!("{device}/{}", qp.number(PORT)?)),
                QpPair { qpn: qp.number(QPN)?, peer_qpn },
            ))
        };
        for (key, pair) in table.each().filter_map(|(_, qp)| read(Attributes(qp))) {
            found.entry(key).or_default().push(pair);
        }
    }
    Ok(found.into_iter().map(|((owner, port), qps)| Process { owner, port, qps }).collect())
}

/// The kernel names the thread that made the QP, which in NCCL is not the main one, and may have ended.
fn process_of(thread: u32) -> Owner {
    // A program chooses its own name, which need not be UTF-8.
    let read =
        |id, file| Some(String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{file}")).ok()?).into_owned());
    let group =
        |status: String| status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    let pid = read(thread, "status").and_then(group).unwrap_or(thread);
    let name = read(pid, "comm").map_or("unknown".into(), |name| name.trim_end_matches('\n').into());
    Owner { name, pid: Some(pid) }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_threads_qp_belongs_to_its_process() {
        let own_thread = || process_of(rustix::thread::gettid().as_raw_nonzero().get() as u32);
        let owner = thread::Builder::new().name("proxy".into()).spawn(own_thread).unwrap().join().unwrap();
        assert_eq!(owner.pid, Some(std::process::id()));
        assert!(owner.name.starts_with("farqp_agent"), "{owner:?}");
    }
}
