//! Site a has two gateways behind keepalived, with the shipped config. They fail in turn.

use std::fmt::Write;
use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use farqp_verify::Outcome::{Failed, Intact};
use libtest_mimic::Trial;

use super::day_two::ahead_of_the_responder;
use super::faults::honest_endings;
use super::trial;
use crate::node::{Job, Node, wait_for};
use crate::paths::{program, quote_path};
use crate::programs::verify::Verify;
use crate::rig::gateway::{Gateway, Mode};
use crate::rig::guests::{LANS, WAN};
use crate::rig::host::new_port;
use crate::rig::site::{Site, ip};
use crate::rig::testbed::{Setup, Testbed};

const KEEPALIVED: &str = include_str!("../../../configs/keepalived.conf");

pub fn rows() -> Vec<Trial> {
    let exact: &[Step] = &[the_process_is_killed, the_machine_dies, a_planned_move];
    let row = |(mode, steps): (Mode, &'static [Step])| {
        let name = format!("standby::takes_over::{mode}");
        trial(&name.clone(), move || {
            let mut pair = Pair::new(&name, mode)?;
            steps.iter().try_for_each(|step| step(&mut pair))
        })
    };
    [(Mode::Exact, exact), (Mode::Early, &[the_process_is_killed])].map(row).into()
}

type Step = fn(&mut Pair) -> Result<()>;

struct Pair {
    _keepaliveds: [Job; 2],
    gateways: [Gateway; 2],
    active: usize,
    second_site: Site,
    figures: String,
    /// Its one gateway is site b's.
    bed: Testbed,
}

impl Pair {
    fn new(name: &str, mode: Mode) -> Result<Self> {
        let mut bed = Testbed::new(name, &Setup::new(mode, Link::rtt_ms(50).mbps(50)))?;
        let ([second_site, _], place) = (Site::new_pair()?, bed.sites[0].place);
        let (floating, floating_wan) = (place.lan(1), place.wan(0, 2));
        second_site.plug("lan0", LANS[0])?;
        second_site.plug("wan0", WAN)?;
        ip(bed.wan.node(), &format!("neighbour delete {floating_wan} dev a0"))?;

        let mut first = bed.gateways.remove(0);
        first.stop()?;
        first.edit_config("[lan]", &format!("[lan]\nfloating_address = \"{floating}\""))?;
        let copy = first.config.with_file_name("standby.toml");
        fs::copy(&first.config, &copy)?;

        let router_id = format!("virtual_router_id {}", 1 + new_port() % 255);
        let machine = |site: &Site, host, config| {
            let (lan, wan, router) = (place.lan(host), place.wan(0, host), place.wan(0, 1));
            let addresses = format!(
                "address flush dev lan0\naddress flush dev wan0
                 link set dev lan0 mtu {} up\nlink set dev wan0 up
                 address add {lan}/24 dev lan0\naddress add {wan}/24 dev wan0\nroute replace default via {router}",
                Link::JUMBO_MTU
            );
            ip(site.node(), &addresses)?;
            let settings = KEEPALIVED
                .replace("10.1.0.1", &floating)
                .replace("192.0.2.1", &floating_wan)
                .replace("virtual_router_id 47", &router_id)
                .replace("script_user farqp", "script_user root")
                // A busy machine must not pass for a gateway that hangs.
                .replace("timeout 2", "timeout 60")
                // A checkout may be writable by others.
                .replace("enable_script_security", "")
                .replace("/usr/bin/farqp", &program("farqp"))
                .replace("/etc/farqp/farqp.toml", &quote_path(config));
            let file = bed.logs.join(format!("keepalived{host}"));
            fs::write(file.with_extension("conf"), settings)?;
            let file = quote_path(&file);
            site.node().spawn(&format!(
                "exec nice -n -10 keepalived --vrrp -nlG -f {file}.conf -p {file}.pid -r {file}.vrrp.pid >{file}.log 2>&1"
            ))
        };
        let keepaliveds = [machine(&bed.sites[0], 11, &first.config)?, machine(&second_site, 12, &copy)?];
        first.restart()?;
        first.wait_ready()?;
        let gateways = [first, Gateway::start(second_site.node(), copy)?];
        let pair =
            Self { _keepaliveds: keepaliveds, gateways, active: 0, second_site, figures: String::new(), bed };
        pair.wait_for_the_standby().map(|()| pair)
    }

    fn site(&self, index: usize) -> &Site {
        [&self.bed.sites[0], &self.second_site][index]
    }

    /// Until keepalived would promote it. Meanwhile it must keep away from the peer.
    fn wait_for_the_standby(&self) -> Result<()> {
        let index = 1 - self.active;
        let (standby, log) =
            (&self.gateways[index], self.bed.logs.join(format!("keepalived{}.log", 11 + index)));
        wait_for("a standby", || {
            let log = fs::read_to_string(&log)?;
            let is_backup =
                log.rsplit_once("Entering ").is_some_and(|(_, state)| state.starts_with("BACKUP"));
            Ok(is_backup && standby.tunnel().is_ok_and(|tunnel| tunnel["findings"][0]["kind"] == "standby"))
        })?;
        let sockets = self.site(index).node().run("ss --udp --all --no-header")?;
        ensure!(sockets.trim().is_empty(), "the standby has sockets:\n{sockets}");
        Ok(())
    }

    /// Waits until a new QP has worked, and leaves the time that this took with the logs.
    fn await_the_takeover(&mut self, what: &str, since: Instant) -> Result<()> {
        self.active = 1 - self.active;
        self.gateways[self.active].wait_ready()?;
        let up = since.elapsed();
        Verify::start(&self.bed.a, &self.bed.b, "--qps 1 --count 1 --max-size 4096")?.intact()?;
        let done = since.elapsed();
        writeln!(self.figures, "{what}: tunnel up after {up:.2?}, a new QP checked after {done:.2?}")?;
        Ok(fs::write(self.bed.logs.join("figures.txt"), &self.figures)?)
    }
}

fn the_process_is_killed(pair: &mut Pair) -> Result<()> {
    let (bed, old, mode) = (&pair.bed, pair.active, pair.bed.setup.mode);
    // A retry budget of 0.8 s, which no takeover fits.
    let impatient =
        Verify::start(&bed.a, &bed.b, "--qps 1 --depth 2 --ops send --count 100000 --timeout 15")?;
    // `exact` never acknowledges a one-packet message ahead.
    let patient = Verify::start(&bed.a, &bed.b, "--qps 1 --max-size 1024 --seconds 5 --timeout 19")?;
    wait_for("both QPs to be seen", || Ok(pair.gateways[old].figure("/rdma/flows_opened")? >= 2.0))?;
    let since = Instant::now();
    pair.gateways[old].kill()?;
    pair.await_the_takeover("kill -9", since)?;

    impatient.finish(&honest_endings(mode)[1..])?;
    if mode == Mode::Exact {
        patient.intact()?;
    } else {
        patient.finish(&honest_endings(mode))?;
        ensure!(pair.gateways[pair.active].events("early_data_may_be_lost")? > 0, "no loss was reported");
    }
    pair.gateways[old].restart()?;
    pair.wait_for_the_standby()
}

/// Its gateway lives on, cut off, and must have forgotten everything when it is plugged in again.
fn the_machine_dies(pair: &mut Pair) -> Result<()> {
    let old = pair.active;
    let large = ahead_of_the_responder(&pair.bed, &pair.gateways[old])?;
    let ports = ["lan0", "wan0"].map(|device| pair.site(old).port(device));
    let set_cables = |state| {
        ip(&Node::Harness, &ports.clone().map(|port| format!("link set dev {port} {state}\n")).concat())
    };
    let since = Instant::now();
    set_cables("down")?;
    pair.await_the_takeover("cables pulled", since)?;
    large.finish(&[Intact, Failed])?;
    set_cables("up")?;
    pair.wait_for_the_standby()
}

fn a_planned_move(pair: &mut Pair) -> Result<()> {
    let large = ahead_of_the_responder(&pair.bed, &pair.gateways[pair.active])?;
    let since = Instant::now();
    pair.gateways[pair.active].stop()?;
    pair.await_the_takeover("SIGTERM", since)?;
    large.intact().map(drop)
}
