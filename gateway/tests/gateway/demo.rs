//! `farqp demo` as a newcomer runs it, and as its dashboard steers it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::site::{agent, wait_for};

/// Ends the demo when a test fails.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_demo_moves_data_and_outlives_a_cut_that_stops_plain_roce() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farqp"));
    command.args(["demo", "--listen", "127.0.0.1:0", "--rate", "20 Mbit", "--rtt", "10", "--loss", "1%"]);
    let mut demo = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let link = lines.find_map(|line| Some(line.strip_prefix("Dashboard: ")?.to_owned())).unwrap();
    let (url, token) = link.split_once("/#token=").unwrap();
    let url = format!("{url}/api/v1/demo");
    let read = || agent().get(&url).call().unwrap().body_mut().read_json::<Value>().unwrap();
    let put = |token: &str, body: &Value| {
        agent().put(&url).header("authorization", format!("Bearer {token}")).send_json(body).unwrap().status()
    };
    let delivered = |way: &str| read()[way]["delivered_bytes"].as_u64().unwrap();
    let wait_for_more = |way: &str| {
        let goal = delivered(way) + 2_000_000;
        wait_for(way, || (delivered(way) > goal).then_some(()));
    };

    assert_eq!(
        read()["conditions"],
        json!({ "rtt_ms": 10.0, "loss": 0.01, "rate_bps": 20_000_000, "cut": false })
    );
    wait_for_more("farqp");
    assert!(delivered("plain") > 0);

    let mut conditions = json!({ "rtt_ms": 20.0, "loss": 0.9, "rate_bps": 20_000_000, "cut": true });
    assert_eq!(put(token, &conditions), 422);
    conditions["loss"] = 0.05.into();
    assert_eq!(put("wrong", &conditions), 401);
    assert_eq!(put(token, &conditions), 200);
    wait_for_more("farqp");
    let plain = delivered("plain");
    wait_for_more("farqp");
    assert_eq!((delivered("plain"), &read()["farqp"]["failed_qps"]), (plain, &json!(0)));

    assert!(lines.any(|line| line.contains("| plain RoCE")));
    assert!(Command::new("kill").arg(demo.0.id().to_string()).status().unwrap().success());
    assert!(wait_for("the demo to stop", || demo.0.try_wait().unwrap()).success());
}
