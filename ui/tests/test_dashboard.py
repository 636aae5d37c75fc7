"""The dashboard, as its users meet it."""

import signal
from typing import Any

import pytest
from playwright.sync_api import Locator, Page, expect

from conftest import Complaints, Demo, wait_for

HOSTILE_NAME = "<img src=x onerror=alert(1)> \"'/#?%&+\n`b`" + "W" * 20


def figure(page: Page, label: str) -> float:
    """One of the tunnel's figures on the overview, in Mb/s, ms or percent."""
    text = page.locator(".figure", has_text=label).locator("b").inner_text()
    if text == "–" or text.endswith((" b/s", " kb/s")) or text.startswith("<"):
        return 0
    return float(text.split()[0].removesuffix("%"))


def go_to(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute("aria-current", "page")


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def running_config(page: Page, demo: Demo) -> Any:
    return page.request.get(f"{demo.url}/api/v1/config").json()


def replace_config(page: Page, demo: Demo, config: Any) -> None:
    headers = {"Authorization": f"Bearer {demo.token}"}
    assert page.request.put(f"{demo.url}/api/v1/config", data=config, headers=headers).ok


def test_a_newcomer_raises_the_loss_cuts_a_path_and_edits_the_config(page: Page, demo: Demo) -> None:
    page.goto(demo.link)
    expect(page.get_by_role("heading", name="The tunnel is healthy")).to_be_visible()
    assert demo.token not in page.url
    wait_for("the link to fill", lambda: figure(page, "Sent") > 16)
    clean_mbps = figure(page, "Sent")
    assert figure(page, "Loss before FEC") < 2

    loss = page.get_by_label("Packet loss")
    while loss.get_attribute("aria-valuetext") != "5%":
        loss.press("ArrowRight")
    wait_for(
        "the loss to show, with goodput holding",
        lambda: 4 < figure(page, "Loss before FEC") < 6 and figure(page, "Sent") > 0.8 * clean_mbps,
    )

    page.get_by_label("Cut the main path").check()
    expect(page.get_by_text("Main path: down")).to_be_visible()
    expect(page.locator(".verdict")).to_have_text("Paths down: 1 of 2.")
    expect(page.locator(".score", has_text="Plain RoCE").locator("b")).to_have_text("0 b/s")
    wait_for("the backup path to carry it all", lambda: figure(page, "Sent") > 0.8 * clean_mbps)

    go_to(page, "Config")
    page.get_by_role("group", name="Path 1").get_by_label("Rate").fill("10 mbit")
    button(page, "Validate").click()
    expect(page.get_by_text("Valid, and it would end no running flow.")).to_be_visible()
    button(page, "Apply").click()
    expect(page.get_by_text("is on probation")).to_be_visible()
    assert "10 Mbit" not in (demo.folder / "a.toml").read_text()
    button(page, "Keep the change").click()
    wait_for("the file to change", lambda: 'rate = "10 Mbit"' in (demo.folder / "a.toml").read_text())

    go_to(page, "Flows")
    expect(page.get_by_role("row", name="QP 17")).to_contain_text("Rate cap")
    page.get_by_label("Search flows").fill("qp 18")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Search flows").fill("10.9")
    expect(page.get_by_text("No flow matches")).to_be_visible()

    go_to(page, "Overview")
    expect(page.locator(".score", has_text="farqp").locator("dd").last).to_have_text("0")
    page.locator("a.tunnel").press("Enter")
    page.get_by_text("1 hour").click()
    expect(page.get_by_text("60 min ago").first).to_be_visible()
    page.get_by_role("img", name="Loss over time").press("ArrowLeft")
    expect(page.locator(".cursor:visible")).to_have_count(1)
    expect(page.get_by_role("row", name="Path 0")).to_contain_text("Down")


def test_a_refused_edit_names_its_field_and_loses_nothing(
    page: Page, demo: Demo, complaints: Complaints
) -> None:
    complaints.expected += ["status of 422", "status of 412"]
    page.goto(demo.link)
    go_to(page, "Config")
    before = running_config(page, demo)
    remote = page.get_by_role("group", name="Path 1").get_by_label("Remote")
    remote.fill("127.0.0.9")
    button(page, "Apply").click()
    expect(remote).to_be_focused()
    expect(page.locator(".config .refusal")).to_contain_text('has no port; write "127.0.0.9:4792"')
    go_to(page, "API")
    page.get_by_text("/api/v1/flows").click()
    expect(page.get_by_text("search (query)")).to_be_visible()
    go_to(page, "Config")
    expect(remote).to_have_value("127.0.0.9")
    button(page, "Discard").click()
    expect(remote).to_have_value(before["tunnel"][0]["path"][1]["remote"])

    button(page, "Remove Tunnel b").click()
    button(page, "Apply").click()
    expect(page.get_by_text("it would end 2 flows of tunnel b")).to_be_visible()
    assert running_config(page, demo) == before

    replace_config(page, demo, before | {"name": "renamed"})
    button(page, "Apply anyway").click()
    expect(page.get_by_text("was changed elsewhere")).to_be_visible()
    button(page, "Discard").click()

    page.get_by_text("JSON", exact=True).click()
    text = page.get_by_label("The config as JSON")
    expect(text).to_contain_text("renamed")
    whole = text.input_value()
    text.fill(whole[:-1])
    expect(button(page, "Apply")).to_be_disabled()
    text.fill(whole.replace('"exact"', '"early"'))
    button(page, "Apply").click()
    expect(text).to_contain_text('"early"')
    button(page, "Undo now").click()
    expect(page.get_by_text("is on probation")).to_be_hidden()
    assert running_config(page, demo)["tunnel"] == before["tunnel"]


def test_names_stay_text_and_every_page_fits_a_phone(page: Page, demo: Demo) -> None:
    config = running_config(page, demo)
    config["name"] = config["tunnel"][0]["name"] = HOSTILE_NAME
    config["tunnel"][0]["class"] = [{"name": HOSTILE_NAME, "dscp": [0]}]
    replace_config(page, demo, config)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(demo.link)
    for name in ["Overview", "Tunnel", "Flows", "Events", "Config"]:
        if name == "Tunnel":
            page.locator("a.tunnel").click()
            expect(page.get_by_role("heading", name="Paths")).to_be_visible()
        else:
            go_to(page, name)
        expect(page.locator("main")).to_contain_text(HOSTILE_NAME)
        expect(page.locator("img")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name


def test_the_page_says_when_it_is_empty_stale_or_disconnected(
    page: Page, demo: Demo, complaints: Complaints
) -> None:
    complaints.expected += ["AbortError", "Failed to fetch", "net::ERR_"]
    replace_config(page, demo, running_config(page, demo) | {"tunnel": []})
    page.goto(f"{demo.url}/#/tunnels/%zz")
    expect(page.get_by_text("There is no tunnel “%zz”")).to_be_visible()
    go_to(page, "Overview")
    expect(page.get_by_text("Nothing to carry yet")).to_be_visible()

    background = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    button(page, "Dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", background)

    connection = page.locator("#connection")
    expect(connection).to_have_text("Live")
    demo.process.send_signal(signal.SIGSTOP)
    expect(connection).to_have_text("Stale")
    demo.process.send_signal(signal.SIGCONT)
    expect(connection).to_have_text("Live")
    demo.process.terminate()
    expect(page.get_by_text("The gateway can't be reached")).to_be_visible()


def sign_in(page: Page, token: str) -> None:
    page.get_by_label("Token").fill(token)
    page.get_by_label("Token").press("Enter")


def test_on_loopback_the_first_change_asks_for_the_token(
    page: Page, demo: Demo, complaints: Complaints
) -> None:
    complaints.expected += ["status of 401"]
    page.goto(demo.url)
    expect(page.get_by_text("Main path: up")).to_be_visible()
    page.get_by_label("Cut the main path").check()
    sign_in(page, "not-the-token-of-this-gateway")
    expect(page.get_by_text("not one of this gateway's tokens")).to_be_visible()
    sign_in(page, f" {demo.token} ")
    expect(page.get_by_text("Main path: down")).to_be_visible()


@pytest.mark.parametrize("listen", ["0.0.0.0:0"])
def test_off_loopback_nothing_shows_without_a_token(page: Page, demo: Demo, complaints: Complaints) -> None:
    complaints.expected += ["status of 401", "status of 403"]
    assert demo.url.startswith("https:")
    page.goto(demo.url)
    sign_in(page, (demo.folder / "api-read.token").read_text().strip())
    expect(page.get_by_text("Main path: up")).to_be_visible()
    page.get_by_label("Cut the main path").click()
    expect(page.get_by_text("This token may only read.")).to_be_visible()
    expect(page.get_by_label("Cut the main path")).not_to_be_checked()
    button(page, "Sign out").click()
    expect(page.locator("main")).to_have_text("This gateway needs a tokenSign in")
