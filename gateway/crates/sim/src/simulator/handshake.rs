//! Stands in for the control connection: two round trips through the tunnel, without TLS.

use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::tunnel::{Pairing, Session, Side};

const RESEND_AFTER: Duration = Duration::from_millis(250);

const HELLO: u64 = 0;
const CHALLENGE: u64 = 1;
const CONFIRM: u64 = 2;
const DONE: u64 = 3;

/// Its kind, the time at which the client began the attempt, the server's life, and a lineage.
type Message = [u64; 4];

/// What the gateway is to do next.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub install: Option<Session>,
    pub send: Option<(Pairing, Vec<u8>)>,
}

#[derive(Debug)]
pub(super) struct Handshake {
    pairing: Pairing,
    /// Tells this run of the gateway from the ones before it.
    life: u64,
    lineage: u64,
    /// The client's message that awaits its answer, or the server's last `DONE`.
    last_sent: Option<Message>,
    /// When the client resends.
    pub deadline: Option<Instant>,
}

impl Handshake {
    pub fn new(pairing: Pairing, life: u64) -> Self {
        Self { pairing, life, lineage: life, last_sent: None, deadline: None }
    }

    /// Starts an attempt, unless one is under way.
    pub fn want(&mut self, now: Instant) {
        if self.pairing.side == Side::Client && self.last_sent.is_none() {
            self.deadline = Some(now);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Steps {
        if self.deadline.is_none_or(|deadline| deadline > now) {
            return Steps::default();
        }
        self.ask(now, self.last_sent.unwrap_or([HELLO, now.as_nanos(), 0, 0]))
    }

    fn ask(&mut self, now: Instant, message: Message) -> Steps {
        (self.last_sent, self.deadline) = (Some(message), Some(now + RESEND_AFTER));
        self.sending(message)
    }

    pub fn handle_message(&mut self, now: Instant, bytes: &[u8]) -> Steps {
        let words: [[u8; 8]; 4] = bytes.as_chunks().0.try_into().expect("the tunnel carries messages whole");
        let [kind, attempt, life, lineage] = words.map(u64::from_be_bytes);
        match (self.pairing.side, kind, self.last_sent) {
            (Side::Client, CHALLENGE, Some([_, ours, known, _])) if attempt == ours && life != known => {
                self.ask(now, [CONFIRM, attempt, life, self.lineage])
            }
            (Side::Client, DONE, Some([CONFIRM, ours, known, _])) if (attempt, life) == (ours, known) => {
                (self.last_sent, self.deadline) = (None, None);
                Steps { install: Some(self.agree(attempt ^ life, lineage)), send: None }
            }
            (Side::Client, ..) => Steps::default(),
            (Side::Server, _, Some(done @ [_, newest, ..])) if attempt <= newest => self.sending(done),
            (Side::Server, CONFIRM, _) if life == self.life => {
                let lineage = if lineage == self.lineage { lineage } else { attempt ^ life };
                let done = *self.last_sent.insert([DONE, attempt, life, lineage]);
                Steps { install: Some(self.agree(attempt ^ life, lineage)), ..self.sending(done) }
            }
            (Side::Server, ..) => self.sending([CHALLENGE, attempt, self.life, 0]),
        }
    }

    fn agree(&mut self, exporter: u64, lineage: u64) -> Session {
        self.lineage = lineage;
        let mut secret = [0; 32];
        fastrand::Rng::with_seed(exporter).fill(&mut secret);
        Session { side: self.pairing.side, secret, lineage }
    }

    fn sending(&self, message: Message) -> Steps {
        Steps { install: None, send: Some((self.pairing, message.map(u64::to_be_bytes).concat())) }
    }
}
