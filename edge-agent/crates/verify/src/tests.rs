//! Shows that the checks can fail, on an in-memory device with planted faults.

use std::collections::VecDeque;
use std::mem;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    FlipsABit,
    RunsTwice,
    CompletesWithoutRunning,
    NeverCompletes,
    Fails,
    LosesThenFails,
}

/// Enough to fill a target area several times.
const COUNT: u64 = 300;
const FAULTY_ID: u64 = 18;

/// The responder as the requester's device sees it.
#[derive(Default)]
struct Remote {
    fault: Fault,
    memory: Vec<u8>,
    receives: VecDeque<(u64, Range<usize>)>,
    completions: Vec<Completion>,
}

static REMOTE: Mutex<Option<Remote>> = Mutex::new(None);

fn remote<T>(change: impl FnOnce(&mut Remote) -> T) -> T {
    change(REMOTE.lock().unwrap().get_or_insert_default())
}

#[derive(Default)]
struct Fake {
    is_responder: bool,
    memory: Vec<u8>,
    completions: Vec<Completion>,
}

impl Fake {
    fn execute(&mut self, work: &Work, flip: u8) {
        let takes_receive = matches!(work.op, Op::Send | Op::SendImm | Op::WriteImm);
        while takes_receive && remote(|remote| remote.receives.is_empty()) {
            thread::sleep(Duration::from_millis(1));
        }
        let local = &mut self.memory[work.local.clone()];
        let len = local.len();
        remote(|remote| {
            let receive = takes_receive.then(|| remote.receives.pop_front().unwrap());
            let start = match (work.op, &receive) {
                (Op::Send | Op::SendImm, Some((_, buffer))) => buffer.start,
                _ => work.remote,
            };
            let target = &mut remote.memory[start..start + len];
            if matches!(work.op, Op::Read | Op::FetchAdd | Op::CompareSwap) {
                local.copy_from_slice(target);
            }
            local[0] ^= flip;
            let word = || u64::from_ne_bytes(local[..].try_into().unwrap());
            match work.op {
                Op::Read => {}
                Op::FetchAdd => target.copy_from_slice(&word().wrapping_add(work.operand).to_ne_bytes()),
                Op::CompareSwap if word() == work.compare => {
                    target.copy_from_slice(&work.operand.to_ne_bytes())
                }
                Op::CompareSwap => {}
                _ => target.copy_from_slice(local),
            }
            let kind = match work.op {
                Op::WriteImm => CompletionKind::Written { len, immediate: work.immediate },
                op => {
                    CompletionKind::Receive { len, immediate: (op == Op::SendImm).then_some(work.immediate) }
                }
            };
            remote.completions.extend(receive.map(|(id, _)| Completion { qp: 0, id, result: Ok(kind) }));
        });
    }
}

impl Device for Fake {
    fn open(address: IpAddr, shape: Shape) -> Result<(Self, Endpoint)> {
        let endpoint = Endpoint { address, qpns: vec![17], mtu: 1024, region_address: 0, rkey: 0 };
        Ok((Self { memory: vec![0; shape.memory_bytes], ..Self::default() }, endpoint))
    }

    fn connect(&mut self, _: &Endpoint, _: usize, _: &QpOptions) -> Result<()> {
        Ok(())
    }

    fn memory(&mut self) -> &mut [u8] {
        if self.is_responder {
            remote(|remote| self.memory.clone_from(&remote.memory));
        }
        &mut self.memory
    }

    fn post(&mut self, work: &Work) -> Result<()> {
        let (runs, flip, succeeds) = match (remote(|remote| remote.fault), work.id) {
            (Fault::FlipsABit, FAULTY_ID) => (1, 1, true),
            (Fault::RunsTwice, FAULTY_ID) => (2, 0, true),
            (Fault::CompletesWithoutRunning | Fault::LosesThenFails, FAULTY_ID) => (0, 0, true),
            (Fault::NeverCompletes, FAULTY_ID..) => return Ok(()),
            (Fault::Fails | Fault::LosesThenFails, FAULTY_ID..) => (0, 0, false),
            _ => (1, 0, true),
        };
        (0..runs).for_each(|_| self.execute(work, flip));
        let result = if succeeds { Ok(work.op.completion()) } else { Err("retries exceeded".into()) };
        self.completions.push(Completion { qp: 0, id: work.id, result });
        Ok(())
    }

    fn post_receive(&mut self, _: usize, id: u64, buffer: Range<usize>) -> Result<()> {
        if !mem::replace(&mut self.is_responder, true) {
            remote(|remote| remote.memory.clone_from(&self.memory));
        }
        remote(|remote| remote.receives.push_back((id, buffer)));
        Ok(())
    }

    fn wait(&mut self, _: Duration, out: &mut Vec<Completion>) -> Result<()> {
        if self.is_responder {
            thread::sleep(Duration::from_millis(1));
            remote(|remote| out.append(&mut remote.completions));
        }
        out.append(&mut self.completions);
        Ok(())
    }
}

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: Args,
}

fn parse(options: &str) -> Args {
    Cli::parse_from(format!("verify 127.0.0.1:0 {options}").split(' ')).args
}

fn outcome(fault: Fault, ops: &str) -> Outcome {
    remote(|remote| *remote = Remote { fault, ..Remote::default() });
    let args = parse(&format!("--qps 1 --max-size 4096 --count {COUNT} --ops {ops}"));
    let listener = TcpListener::bind(args.responder).unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let responder = thread::spawn(move || serve::<Fake>(listener.accept()?.0, None, 1 << 20));
    let report = request::<Fake>(stream, &args).unwrap();
    responder.join().unwrap().unwrap();
    report.outcome
}

#[test]
fn each_planted_fault_gets_its_outcome() {
    const ALL: &str = "write,write-imm,send,send-imm,read,fetch-add,compare-swap";
    for (fault, ops, expected) in [
        (Fault::None, ALL, Outcome::Intact),
        (Fault::FlipsABit, "write", Outcome::Wrong),
        (Fault::FlipsABit, "send", Outcome::Wrong),
        (Fault::FlipsABit, "read", Outcome::Wrong),
        (Fault::FlipsABit, "compare-swap", Outcome::Wrong),
        (Fault::RunsTwice, "fetch-add", Outcome::Wrong),
        (Fault::RunsTwice, "send", Outcome::Wrong),
        (Fault::RunsTwice, "write-imm", Outcome::Wrong),
        (Fault::CompletesWithoutRunning, "write", Outcome::Wrong),
        (Fault::CompletesWithoutRunning, "read", Outcome::Wrong),
        (Fault::NeverCompletes, ALL, Outcome::Hung),
        (Fault::Fails, ALL, Outcome::Failed),
        (Fault::LosesThenFails, "write", Outcome::Lost),
        (Fault::LosesThenFails, "send", Outcome::Lost),
    ] {
        assert_eq!(outcome(fault, ops), expected, "{fault:?} on {ops}");
    }
}

#[test]
fn an_oversized_workload_says_what_to_lower() {
    let error = parse("--qps 4096 --max-size 1048576").qp.shape(1 << 30).unwrap_err();
    assert!(error.to_string().ends_with("a lower depth or smaller messages"), "{error}");
}
