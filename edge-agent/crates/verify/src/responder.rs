//! The role that offers memory and receive buffers, and says what arrived in them.

use std::mem;
use std::net::{IpAddr, TcpStream};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::protocol::{self, Check, Connection, Hello, PATIENCE, PeerError, QpOptions, QpState, Receipt};
use crate::{Completion, CompletionKind, Device, Endpoint};

/// How long a check can go unnoticed while this thread waits for completions.
const TURN: Duration = Duration::from_millis(10);
/// How long a check waits for messages that the requester saw succeed.
const RECEIPT_GRACE: Duration = Duration::from_secs(2);

struct Responder<D> {
    device: D,
    options: QpOptions,
    receipts: Vec<Vec<Receipt>>,
}

/// Serves one requester until it closes the connection, and registers at most `max_bytes` for it.
pub fn serve<D: Device>(stream: TcpStream, address: Option<IpAddr>, max_bytes: u64) -> Result<()> {
    let mut connection = Connection::new(stream.try_clone()?, Some(PATIENCE))?;
    let hello = connection.receive()?;
    let prepared = Responder::<D>::prepare(address.unwrap_or(connection.local_address()?), &hello, max_bytes);
    connection
        .send(&prepared.as_ref().map(|(_, endpoint)| endpoint).map_err(|error| format!("{error:#}")))?;
    let (mut responder, _) = prepared?;

    // A round may take any time.
    let mut incoming = Connection::new(stream, None)?;
    let (sender, checks) = mpsc::sync_channel(1);
    thread::spawn(move || while sender.send(incoming.receive::<Vec<Check>>()).is_ok() {});
    loop {
        match checks.try_recv() {
            Ok(Err(PeerError::Gone)) | Err(TryRecvError::Disconnected) => return Ok(()),
            Ok(check) => connection.send(&responder.answer(&check?)?)?,
            Err(TryRecvError::Empty) => responder.receive()?,
        }
    }
}

impl<D: Device> Responder<D> {
    fn prepare(address: IpAddr, hello: &Hello, max_bytes: u64) -> Result<(Self, Endpoint)> {
        let &Hello { options, endpoint: ref peer } = hello;
        let shape = options.shape(max_bytes)?;
        let (mut device, endpoint) = D::open(address, shape)?;
        device.connect(peer, options.agree(&endpoint, peer)?, &options)?;
        for qp in 0..shape.qps {
            protocol::preset(qp, &mut device.memory()[options.target(qp)]);
            for id in 0..shape.depth as u64 {
                device.post_receive(qp, id, options.buffer(qp, id))?;
            }
        }
        Ok((Self { device, options, receipts: vec![Vec::new(); shape.qps] }, endpoint))
    }

    fn receive(&mut self) -> Result<()> {
        let mut completions = Vec::new();
        self.device.wait(TURN, &mut completions)?;
        for Completion { qp, id, result } in completions {
            let buffer = self.options.buffer(qp, id);
            self.receipts[qp].push(match result {
                Ok(CompletionKind::Receive { len, immediate }) => {
                    Receipt(len, immediate, crc32fast::hash(&self.device.memory()[buffer.clone()][..len]))
                }
                Ok(CompletionKind::Written { len, immediate }) => {
                    Receipt(len, Some(immediate), crc32fast::hash(&[]))
                }
                Ok(kind) => bail!("QP {qp}: a receive completed as {kind:?}"),
                Err(status) => {
                    eprintln!("QP {qp}: a receive failed: {status}");
                    continue;
                }
            });
            self.device.post_receive(qp, id, buffer)?;
        }
        Ok(())
    }

    fn answer(&mut self, checks: &[Check]) -> Result<Vec<QpState>> {
        // At once, as a program would that hears "done" and uses its buffer.
        let mut checksums = Vec::new();
        for (qp, check) in (0..self.receipts.len()).zip(checks) {
            let target = &self.device.memory()[self.options.target(qp)];
            let spans = check.spans.iter().map(|span| target.get(span.clone()).map(crc32fast::hash));
            checksums.push(
                spans.collect::<Option<_>>().context("the peer asked about memory that is not its own")?,
            );
        }

        let deadline = Instant::now() + RECEIPT_GRACE;
        // Even when none is missing, so that one too many shows.
        self.receive()?;
        while self.receipts.iter().zip(checks).any(|(got, check)| got.len() < check.receipts)
            && Instant::now() < deadline
        {
            self.receive()?;
        }
        let receipts = self.receipts.iter_mut().map(mem::take);
        Ok(checksums
            .into_iter()
            .zip(receipts)
            .map(|(checksums, receipts)| QpState { checksums, receipts })
            .collect())
    }
}
