//! Gives the workers their packet sockets, for as long as the LAN interface is enabled.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use farqp_io::{Family, RoceReceiver, RoceSender, Routing, Shortcut};
use ipnet::IpNet;
use tokio::sync::mpsc;

use super::lan::Direct;
use super::next_hops::NextHops;
use super::{Worker, Workers};

/// At the limit a host's packets keep to the kernel's way a little longer.
const QUEUED_QUESTIONS: usize = 256;
/// Between two answers, so that many busy hosts can't occupy the thread that also serves the API.
const REST: Duration = Duration::from_millis(1);

/// What the workers have open.
#[derive(Default)]
pub struct DirectLan {
    interface: Option<u32>,
    families: Vec<Family>,
    remote: Vec<IpNet>,
    shortcut: Option<Shortcut>,
}

impl DirectLan {
    /// Opens what is missing for traffic to `remote`, and disturbs nothing that is open and right.
    pub async fn follow(
        &mut self,
        workers: &Workers,
        routing: &Routing,
        interface: Option<u32>,
        remote: &[IpNet],
    ) -> anyhow::Result<()> {
        if (interface, remote) != (self.interface, &self.remote) {
            // The old one's tables must go first.
            (self.shortcut, self.remote) = (None, remote.to_vec());
            if let Some(interface) = interface {
                self.shortcut = routing.shortcut(interface, remote).await.unwrap_or_else(|error| {
                    tracing::warn!("can't add nftables rules, so RoCE costs more CPU: {error}");
                    None
                });
            }
        }
        if interface != self.interface {
            for worker in &*workers.0 {
                let direct = interface.map(|index| connect(worker, routing, index)).transpose()?;
                worker.call(|data_path, _| data_path.lan.set_direct(direct)).await?;
            }
            (self.interface, self.families) = (interface, Vec::new());
        }
        let Some(interface) = interface else { return Ok(()) };
        for family in remote.iter().map(|prefix| Family::of(prefix.addr())) {
            if self.families.contains(&family) {
                continue;
            }
            for (worker, receiver) in
                workers.0.iter().zip(RoceReceiver::open(interface, family, workers.0.len())?)
            {
                worker.call(|data_path, _| data_path.lan.add_receiver(receiver)).await?;
            }
            self.families.push(family);
        }
        Ok(())
    }
}

fn connect(worker: &Worker, routing: &Routing, interface: u32) -> io::Result<Direct> {
    let (questions, asked) = mpsc::channel(QUEUED_QUESTIONS);
    tokio::spawn(answer(worker.clone(), routing.clone(), interface, asked));
    Ok(Direct {
        receivers: Vec::new(),
        sender: RoceSender::open(interface)?,
        next_hops: NextHops::new(questions),
    })
}

/// Ends when the worker stops asking for good.
async fn answer(worker: Worker, routing: Routing, interface: u32, mut asked: mpsc::Receiver<IpAddr>) {
    while let Some(host) = asked.recv().await {
        let next_hop = routing.next_hop(interface, host).await;
        let _ = worker.call(move |data_path, now| data_path.lan.learn(now, host, next_hop)).await;
        tokio::time::sleep(REST).await;
    }
}
