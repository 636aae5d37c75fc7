//! Remembers which port a CM connection was made to.
//!
//! It is only a hint: a QP can be connected without CM, and can end without a word.

use std::collections::BTreeMap;
use std::time::Duration;

use farqp_wire::roce::{CmEnd, CmKind, CmMessage, CmRequest, Psn, Qpn, ack_timeout};
use rustc_hash::FxHashMap;

use crate::key::{Hosts, Qp};
use crate::packet::is_close;
use crate::table::{take, unlink};

/// A connection, by the id that its active side chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    hosts: Hosts,
    is_local_active: bool,
    active_id: u32,
}

#[derive(Clone, Copy, Debug)]
struct Connection {
    serial: u64,
    port: u16,
    local_qpn: Option<Qpn>,
    remote_qpn: Option<Qpn>,
    /// Where the local end's requests start, or where its last flow stopped.
    next_psn: Psn,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hint {
    pub port: u16,
    /// The hint is stale if the flow turns out to have another requester.
    pub local_qpn: Qpn,
    serial: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Connections {
    connections: FxHashMap<Key, Connection>,
    by_remote_qp: FxHashMap<Qp, Key>,
    by_age: BTreeMap<u64, Key>,
    next_serial: u64,
}

impl Connections {
    /// At `limit` connections the oldest is forgotten, and its later flows match no rule by port.
    pub fn observe(&mut self, hosts: Hosts, is_from_local: bool, message: &CmMessage, limit: usize) {
        let sender = Key { hosts, is_local_active: is_from_local, active_id: message.sender_id };
        let receiver = Key { hosts, is_local_active: !is_from_local, active_id: message.receiver_id };
        match message.kind {
            CmKind::Request(CmRequest { end, is_rc: true, ports: Some((_, port)), .. }) => {
                let is_repeat = self
                    .connections
                    .get(&sender)
                    .is_some_and(|known| known.port == port && Some(end.qpn) == known.qpn_of(is_from_local));
                if !is_repeat {
                    self.insert(sender, port, limit);
                    self.learn_end(sender, is_from_local, end);
                }
            }
            CmKind::Reply(end) => self.learn_end(receiver, is_from_local, end),
            CmKind::Reject => self.remove(receiver),
            CmKind::Disconnect { receiver_qpn } => {
                // Either side may end it, and each numbers its connections by itself.
                for key in [sender, receiver] {
                    let known = self.connections.get(&key);
                    if known.is_some_and(|known| known.qpn_of(!is_from_local) == Some(receiver_qpn)) {
                        self.remove(key);
                    }
                }
            }
            _ => {}
        }
    }

    fn insert(&mut self, key: Key, port: u16, limit: usize) {
        self.remove(key);
        while let Some((_, &oldest)) = self.by_age.first_key_value().filter(|_| self.by_age.len() >= limit) {
            self.remove(oldest);
        }
        let serial = self.next_serial;
        self.next_serial += 1;
        self.connections.insert(
            key,
            Connection { serial, port, local_qpn: None, remote_qpn: None, next_psn: Psn::default() },
        );
        self.by_age.insert(serial, key);
    }

    fn learn_end(&mut self, key: Key, is_local: bool, CmEnd { qpn, expected_psn, .. }: CmEnd) {
        let Some(connection) = self.connections.get_mut(&key) else { return };
        if is_local {
            connection.local_qpn = Some(qpn);
        } else if connection.remote_qpn.is_none() {
            (connection.remote_qpn, connection.next_psn) = (Some(qpn), expected_psn);
            if let Some(replaced) = self.by_remote_qp.insert(key.hosts.qp(qpn), key) {
                self.remove(replaced);
            }
        }
    }

    fn remove(&mut self, key: Key) {
        if let Some(connection) = take(&mut self.connections, &key) {
            self.by_age.remove(&connection.serial);
            if let Some(qpn) = connection.remote_qpn {
                unlink(&mut self.by_remote_qp, &key.hosts.qp(qpn), key);
            }
        }
    }

    /// For a flow that starts at `psn`. Anywhere but where the connection stands, it is another QP's.
    pub fn hint(&self, remote: Qp, psn: Psn) -> Option<Hint> {
        let connection = self.connections.get(self.by_remote_qp.get(&remote)?)?;
        let local_qpn = connection.local_qpn.filter(|_| is_close(psn, connection.next_psn))?;
        Some(Hint { port: connection.port, local_qpn, serial: connection.serial })
    }

    /// A flow of the connection has stopped at `psn`.
    pub fn note_position(&mut self, remote: Qp, hint: Hint, psn: Psn) {
        let connection = self.by_remote_qp.get(&remote).and_then(|key| self.connections.get_mut(key));
        if let Some(connection) = connection.filter(|connection| connection.serial == hint.serial) {
            connection.next_psn = psn;
        }
    }

    pub fn forget(&mut self, remote: Qp) {
        if let Some(&key) = self.by_remote_qp.get(&remote) {
            self.remove(key);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.connections.len() * (size_of::<(Connection, Qp)>() + 3 * size_of::<Key>())
    }
}

impl Connection {
    fn qpn_of(&self, is_local: bool) -> Option<Qpn> {
        if is_local { self.local_qpn } else { self.remote_qpn }
    }
}

/// How long both QPs of a connection wait for an answer before they fail. `None` is for ever.
pub(crate) fn retry_budget(request: &CmRequest) -> Option<Duration> {
    Some(ack_timeout(request.ack_timeout_code)? * u32::from(request.retry_count.max(1)))
}

#[cfg(test)]
mod tests {
    use farqp_wire::roce::Mtu;

    use super::*;

    const LIMIT: usize = 2;

    fn hosts() -> Hosts {
        Hosts { local: [10, 0, 0, 1].into(), remote: [10, 1, 0, 1].into() }
    }

    /// The local end is the active one. `number` is both ids, both QPNs and the port.
    fn connect(connections: &mut Connections, number: u32) {
        let end = CmEnd {
            qpn: Qpn::new(number),
            expected_psn: Psn::new(0),
            responder_resources: 1,
            initiator_depth: 1,
            rnr_retry_count: 7,
        };
        let ports = Some((1, number as u16));
        let request =
            CmRequest { end, is_rc: true, mtu: Mtu::B4096, retry_count: 7, ack_timeout_code: 17, ports };
        // A repeated request changes nothing.
        for kind in [CmKind::Request(request), CmKind::Reply(end), CmKind::Request(request)] {
            let message = CmMessage { sender_id: number, receiver_id: number, kind };
            connections.observe(hosts(), kind != CmKind::Reply(end), &message, LIMIT);
        }
    }

    #[test]
    fn a_connection_is_known_until_it_ends_or_is_the_oldest_of_too_many() {
        let mut connections = Connections::default();
        (1..=3).for_each(|number| connect(&mut connections, number));
        let kind = CmKind::Disconnect { receiver_qpn: Qpn::new(3) };
        connections.observe(hosts(), false, &CmMessage { sender_id: 3, receiver_id: 3, kind }, LIMIT);
        let port = |number| connections.hint(hosts().qp(Qpn::new(number)), Psn::new(0)).map(|hint| hint.port);
        assert_eq!([1, 2, 3].map(port), [None, Some(2), None]);
    }
}
