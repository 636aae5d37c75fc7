//! The end-to-end tests: rows of a name, a network and a check.

mod agent;
mod api;
mod applications;
mod closed;
mod day_two;
mod diagnosis;
mod early_stop;
pub mod faults;
mod hardship;
mod interop;
mod lan_port;
mod limits;
mod lossy;
mod many_gateways;
mod networks;
mod operations;
mod packages;
mod standby;
mod storage;
mod wan;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::{Arguments, Trial};

use crate::rig::gateway::{Gateway, Mode};
use crate::rig::testbed::{Setup, Testbed};

/// Scenarios mostly wait for round trips, so a few share two cores well.
const AT_ONCE: usize = 4;

/// These need the CPU to themselves: for a gateway under emulation, to ration it, for VRRP's timers, or for 16
/// QPs, which starve a shared guest. The manual's commands need a guest with one RDMA device.
const ALONE: [&str; 6] =
    ["networks::vlan", "limits::gateway_cpu", "standby", "lossy::verify", "wan::path", "packages"];

/// What a starved guest or gateway causes. A wrong byte, a leak or a false completion never gets a second run.
const TIME_OUTS: [&str; 7] = [
    "retry counter exceeded",
    "RetryExceeded",
    "waited 120s for",
    "still runs after",
    "ended too soon",
    "traffic ended before",
    "`farqp flows` named",
];
const MAX_SECOND_RUNS: usize = 8;

static TIMED_OUT: Mutex<Vec<String>> = Mutex::new(Vec::new());
static CPU: RwLock<()> = RwLock::new(());
static CAPTURE: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// Leave the gateways out, to tell their faults from those of the testbed or a program
    #[arg(long)]
    plain: bool,
    /// Leave a capture of each LAN with a scenario's logs
    #[arg(long)]
    pcap: bool,
    #[command(flatten)]
    arguments: Arguments,
}

pub fn run(Args { plain, pcap, mut arguments }: Args) -> ExitCode {
    CAPTURE.store(pcap, Ordering::Relaxed);
    arguments.test_threads.get_or_insert(AT_ONCE);
    let mut conclusion = libtest_mimic::run(&arguments, trials(plain));
    let timed_out = std::mem::take(&mut *TIMED_OUT.lock().unwrap());
    if (1..=MAX_SECOND_RUNS).contains(&timed_out.len()) && timed_out.len() as u64 == conclusion.num_failed {
        println!("These ran out of time beside others, and must now pass alone: {timed_out:?}");
        arguments.test_threads = Some(1);
        let again =
            trials(plain).into_iter().filter(|trial| timed_out.iter().any(|name| name == trial.name()));
        conclusion = libtest_mimic::run(&arguments, again.collect());
    }
    if conclusion.num_passed == 0 && !arguments.list { ExitCode::FAILURE } else { conclusion.exit_code() }
}

fn trials(plain: bool) -> Vec<Trial> {
    let modes: &[Mode] = if plain { &[Mode::Plain] } else { &[Mode::Exact, Mode::Early] };
    let groups = [lossy::rows, wan::rows, applications::rows, storage::rows, networks::rows, faults::rows];
    let mut trials: Vec<_> = groups
        .iter()
        .flat_map(|rows| modes.iter().flat_map(|&mode| rows(mode)))
        .chain(interop::rows())
        .chain(agent::rows().into_iter().filter(|_| !plain))
        .chain(
            [
                packages::rows,
                standby::rows,
                day_two::rows,
                many_gateways::rows,
                hardship::rows,
                api::rows,
                closed::rows,
                early_stop::rows,
                operations::rows,
                lan_port::rows,
                limits::rows,
                diagnosis::rows,
            ]
            .iter()
            .filter(|_| !plain)
            .flat_map(|rows| rows()),
        )
        .collect();
    trials.sort_by_key(|trial| runs_alone(trial.name()));
    trials
}

/// What applications and faults are tried on.
fn ordinary() -> Link {
    Link::rtt_ms(50).mbps(100).loss(0.02)
}

/// A scenario on a testbed of its own. Its name ends in the mode.
fn row(name: &str, setup: Setup, check: impl FnOnce(&mut Testbed) -> Result<()> + Send + 'static) -> Trial {
    let name = format!("{name}::{}", setup.mode);
    trial(&name.clone(), move || {
        let mut bed = Testbed::new(&name, &setup)?;
        let _captures = CAPTURE.load(Ordering::Relaxed).then(|| bed.capture_lans()).transpose()?;
        check(&mut bed).with_context(|| format!("the logs are in {}", bed.logs.display()))?;
        let lossy = setup.links.iter().any(|link| link.loss > 0.0);
        ensure!(!lossy || bed.wan.dropped()? > 0, "netem lost nothing, so this proves nothing");
        if let Some(near) = bed.gateways.first() {
            ensure!(near.figure("/rdma/flows_opened")? > 0.0, "the gateway terminated no RC flow");
        }
        bed.gateways.iter().try_for_each(Gateway::stop)
    })
}

/// A scenario that sets up its own network. `check` gets its whole name, for the logs.
fn own_row(group: &str, name: &str, check: impl FnOnce(&str) -> Result<()> + Send + 'static) -> Trial {
    let name = format!("{group}::{name}");
    trial(&name.clone(), move || check(&name))
}

fn runs_alone(name: &str) -> bool {
    ALONE.iter().any(|start| name.starts_with(start))
}

fn trial(name: &str, check: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    let label = name.to_owned();
    Trial::test(name, move || {
        let _turn = if runs_alone(&label) { (Some(CPU.write()), None) } else { (None, Some(CPU.read())) };
        let start = Instant::now();
        check().map_err(|error| {
            let causes: String = error.chain().map(|cause| format!("{cause}\n")).collect();
            // Also now, in case the run is cut short before its summary.
            eprintln!("{label} failed after {:.0?}: {causes}", start.elapsed());
            let is_wrong = ["Wrong: ", "Lost: ", "Hung: "].iter().any(|verdict| causes.contains(verdict));
            if !is_wrong && TIME_OUTS.iter().any(|sign| causes.contains(sign)) {
                TIMED_OUT.lock().unwrap().push(label.clone());
            }
            causes.into()
        })
    })
}
