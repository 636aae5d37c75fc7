//! The Debian packages on a machine with systemd, used with the commands of docs/deploying.md.

use std::fs;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;

use super::day_two::LARGE_MESSAGES;
use super::{ordinary, trial};
use crate::node::{Node, wait_for};
use crate::paths::{program, quote, quote_path};
use crate::programs::perftest;
use crate::programs::verify::Verify;
use crate::rig::gateway::Mode;
use crate::rig::host::Host;
use crate::rig::machine::Machine;
use crate::rig::site::Place;
use crate::rig::testbed::{Setup, Testbed};

const MANUAL: &str =
    concat!(include_str!("../../../docs/deploying.md"), include_str!("../../../docs/agent.md"));
const PERFTEST_PORT: u16 = 18515;
/// `CAP_NET_ADMIN` and `CAP_NET_RAW`.
const CAPABILITIES: &str = "0000000000003000";

pub fn rows() -> Vec<Trial> {
    let name = "packages::from_install_to_purge";
    vec![trial(name, move || {
        let bed = Testbed::new(name, &Setup::new(Mode::Exact, ordinary()))?;
        bed.gateways[0].stop()?;
        bed.sites[0].node().run(&format!("{} remove-routes", program("farqp")))?;
        let mut site = Installed { machine: Machine::new(&bed.sites[0], &bed.logs)?, bed };
        let steps = [
            Installed::install,
            Installed::start_the_agent,
            Installed::pair,
            Installed::first_transfer,
            Installed::operate,
            Installed::reboot,
            Installed::purge,
        ];
        steps.iter().try_for_each(|step| step(&mut site))?;
        site.machine.power_off()
    })]
}

/// Site a is the machine, and site b an ordinary gateway.
struct Installed {
    machine: Machine,
    bed: Testbed,
}

impl Installed {
    /// The manual's block of commands that holds `text`, with this testbed's addresses.
    fn commands(&self, text: &str) -> Result<String> {
        let mut blocks = MANUAL.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let block =
            blocks.find(|block| block.contains(text)).with_context(|| format!("the manual lacks {text}"))?;
        let [a, b] = self.bed.sites.each_ref().map(|site| site.place);
        let lan = |place: Place| place.lan(1).trim_end_matches('1').to_owned();
        Ok(block.replace("10.1.0.", &lan(a)).replace("10.2.0.", &lan(b)).replace("192.0.2.1", &a.wan(0, 2)))
    }

    fn follow_the_manual(&self, text: &str) -> Result<String> {
        self.machine.run(&self.commands(text)?)
    }

    fn wait_until_up(&self) -> Result<()> {
        wait_for("the tunnel", || Ok(self.machine.run("farqp status").is_ok()))
    }

    fn install(&mut self) -> Result<()> {
        let script = quote(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/package"));
        let folder = quote_path(&self.machine.root.join("var/tmp"));
        Node::Harness.run(&format!("{script} \"$(dirname {})\" {folder}", program("farqp")))?;
        self.follow_the_manual("./farqp_*.deb")?;
        self.machine.run("apt-get install --yes ./farqp-agent_*.deb; farqp-agent --help")?;
        self.machine
            .run("systemd-analyze verify --man=no farqp.service farqp-closed.service farqp-agent.service")?;

        let demo = self
            .machine
            .spawn("echo $$ >demo.pid; exec setpriv --reuid nobody --regid nogroup --clear-groups farqp demo --rate 20Mbit")?;
        let moves_data = |line: &str| line.starts_with("farqp ") && !line.starts_with("farqp 0.0 ");
        demo.expect_that("move data", |output| output.lines().any(moves_data))?;
        // From inside. Killed with its parent, it would stay a zombie that keeps the machine from ending.
        self.machine.run("kill $(cat demo.pid)")?;
        demo.succeed().map(drop)
    }

    /// The machine has no RDMA device, so the agent gets as far as saying that.
    fn start_the_agent(&mut self) -> Result<()> {
        self.machine.run(
            "cp /usr/share/doc/farqp-agent/examples/agent.toml .; touch api-cert.pem
             for file in probe.secret agent.token; do head -c 32 /dev/urandom | base64 >$file; done
             sed -i '/^\\[gateway]/,$d' agent.toml",
        )?;
        ensure!(
            self.follow_the_manual("systemctl start farqp-agent").is_err(),
            "it started without a device"
        );
        self.machine.run("systemctl stop farqp-agent; journalctl --sync; journalctl --unit farqp-agent | grep RDMA.device").map(drop)
    }

    fn pair(&mut self) -> Result<()> {
        let (folder, far) = (self.machine.root.join("var/tmp"), &self.bed.gateways[1]);
        self.follow_the_manual("sudo farqp init --config /etc/farqp/farqp.toml --name a")?;
        let tunnel_at = |text: &str| text.find("[[tunnel]]").context("no tunnel");
        let (near_text, far_text) =
            (fs::read_to_string(&self.bed.gateways[0].config)?, fs::read_to_string(&far.config)?);
        fs::write(folder.join("b.toml"), &near_text[tunnel_at(&near_text)?..])?;
        far.reload_with(
            &far_text[tunnel_at(&far_text)?..],
            &fs::read_to_string(folder.join("a.toml"))?
                .replace("0.0.0.0", &self.bed.sites[1].place.wan(0, 2)),
        )?;
        self.follow_the_manual("systemctl start farqp")?;
        // The unit reports that it is ready, so this needs no wait.
        self.machine.run("farqp health")?;
        self.wait_until_up()?;

        let status =
            self.machine.run("cat /proc/$(systemctl show --value --property MainPID farqp)/status")?;
        let sets = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:\t{CAPABILITIES}"));
        let is_confined = sets
            .iter()
            .map(String::as_str)
            .chain(["NoNewPrivs:\t1", "Seccomp:\t2"])
            .all(|line| status.contains(line));
        ensure!(is_confined && !status.contains("Uid:\t0"), "the gateway has other privileges:\n{status}");
        Ok(())
    }

    fn first_transfer(&mut self) -> Result<()> {
        let mut figures = self.follow_the_manual("farqp netcheck")?;
        let start = |host: &Host, text| -> Result<String> {
            let commands = self.commands(text)?;
            let (route, program) = commands.split_once('\n').context("no second command")?;
            host.node.run(route.trim_start_matches("sudo ")).map(|_| program.to_owned())
        };
        let (server, client) = (start(&self.bed.b, "via 10.2.0.1")?, start(&self.bed.a, "via 10.1.0.1")?);
        figures += &perftest::once_connected(|| self.bed.client_server(PERFTEST_PORT, &server, &client))?;
        fs::write(self.bed.logs.join("figures.txt"), figures)?;
        self.follow_the_manual("systemctl reload farqp").map(drop)
    }

    fn operate(&mut self) -> Result<()> {
        let far = &self.bed.gateways[1];
        let verify = Verify::under_way(&self.bed, &format!("{LARGE_MESSAGES} --seconds 10"))?;
        let new_key = self.follow_the_manual("farqp keygen")?;
        let new_key = new_key.trim();
        far.reload_with("remote_prefixes", &format!("next_peer_key = \"{new_key}\"\nremote_prefixes"))?;
        self.follow_the_manual("sudo mv")?;
        wait_for("the new key", || Ok(far.tunnel()?["peer"]["keys"]["peer"] == new_key))?;
        self.follow_the_manual("farqp drain")?;
        verify.intact()?;

        let token = "\"Authorization: Bearer $(cat /etc/farqp/api.token)\""
            .replace("/etc", &format!("{}/etc", quote_path(&self.machine.root)));
        let path = r#"'{"local": "0.0.0.0:4799", "backup": true}'"#;
        self.bed.sites[0].node().run(&format!(
            "curl --noproxy '*' -sS --fail-with-body -H {token} --json {path} localhost:8470/api/v1/config/tunnels/b/paths"
        ))?;
        self.machine
            .run("grep 4799 /etc/farqp/farqp.toml; grep stopped /var/lib/farqp/events.jsonl")
            .map(drop)
    }

    /// The namespace outlives the machine, so the routes are removed by hand.
    fn reboot(&mut self) -> Result<()> {
        self.machine.run("systemctl disable --now farqp; farqp remove-routes")?;
        self.machine.power_off()?;
        self.machine.power_on()?;
        let time = |unit| -> Result<u64> {
            let show = format!("systemctl show --value --property ActiveEnterTimestampMonotonic {unit}");
            Ok(self.machine.run(&show)?.trim().parse()?)
        };
        ensure!((1..=time("network-pre.target")?).contains(&time("farqp-closed")?), "the network came first");
        self.machine
            .run(&format!("ip rule | grep 'to {} blackhole'", self.bed.sites[1].place.prefixes()[0]))?;
        self.machine.run("systemctl enable --now farqp")?;
        self.wait_until_up()
    }

    fn purge(&mut self) -> Result<()> {
        self.follow_the_manual("apt-get purge")?;
        let left = self.machine.run(
            "ip -4 rule; ip -6 rule; ip route show table all; ip link; ls /etc /var/lib /etc/systemd/system/*.wants",
        )?;
        let is_left =
            |line: &&str| line.contains("proto 179") || (line.contains("farqp") && !line.contains("agent"));
        let left: Vec<_> = left.lines().filter(is_left).collect();
        ensure!(left.is_empty(), "the purge left {left:?}");
        Ok(())
    }
}
