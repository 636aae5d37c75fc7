"""What an agent's report looks like on the dashboard."""

from typing import Any

from playwright.sync_api import Page, expect

from conftest import Demo, wait_for

HOSTILE_NAME = "<b>x</b> /#%"


def test_a_report_names_a_flow_and_turns_the_verdict_red(page: Page, demo: Demo) -> None:
    page.goto(f"{demo.url}/#/hosts")
    expect(page.get_by_text("No hosts")).to_be_visible()

    def paired_flows() -> list[Any]:
        flows = page.request.get(f"{demo.url}/api/v1/flows").json()["flows"]
        return [flow for flow in flows if flow["role"] == "near" and flow["requester_qpn"]]

    wait_for("a flow", paired_flows)
    flow = paired_flows()[0]

    def report_as(host: str, address: str, probes: list[Any]) -> None:
        """Each host claims the flow's QP, whether or not it has the flow's address."""
        added = page.request.post(
            f"{demo.url}/api/v1/hosts",
            data={"name": host, "addresses": [address]},
            headers={"Authorization": f"Bearer {demo.token}"},
        )
        qps = [{"qpn": flow["requester_qpn"], "peer_qpn": flow["responder_qpn"]}]
        report = {
            "version": "1",
            "findings": [{"topic": "MTU", "verdict": "warning", "message": "too small", "fix": "ip link"}],
            "ports": [{"name": "r/1", "is_active": True, "roce_mtu": 1024, "addresses": [flow["requester"]]}],
            "processes": [{"owner": {"name": HOSTILE_NAME, "pid": 4242}, "port": "r/1", "qps": qps}],
            "probes": probes,
        }
        headers = {"Authorization": f"Bearer {added.json()['token']}"}
        assert page.request.put(f"{demo.url}/api/v1/hosts/{host}/report", data=report, headers=headers).ok

    report_as("impostor", "192.0.2.1", [])
    assert [named for named in paired_flows() if named["process"]] == []

    failure = {"leg": "far_lan", "message": "nothing answers"}
    report_as("gpu-7", flow["requester"], [{"remote": flow["responder"], "failure": failure}])
    card = page.locator(".card").first
    for text in ["gpu-7", "Faulty", "too small", "ip link", "4242", "Far LAN"]:
        expect(card).to_contain_text(text)
    card.get_by_role("link", name=HOSTILE_NAME).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator(".process")).to_have_text(f"{HOSTILE_NAME} pid 4242 on gpu-7")

    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tunnel.error .verdict")).to_contain_text("failed on the far LAN")
