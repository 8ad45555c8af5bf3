"""What people do in the console."""

import os
import re
import signal
import time

from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_create_run_and_read_a_failure(visit):
    page = visit("/ns/default")
    follow(page, "Create a job")
    page.fill("[name=cron]", "0 2 31 2 *")
    expect(page.locator("#fault-cron")).to_contain_text("can never fire")
    page.fill("[name=cron]", "0 2 * * *")
    page.fill("[name=timezone]", "Asia/Tokyo")
    expect(page.locator("#preview li")).to_have_text([re.compile(r"02:00:00 UTC\+09")] * 5)
    page.fill("[name=name]", "report")
    page.fill("[name=notify]", "nobody")
    page.fill("[name=command]", 'echo "$QUORON_PARAM_TO"\nexit 3')
    expect(page.locator("#fault-notify")).to_contain_text("does not exist")
    page.fill("[name=notify]", "")
    press(page, "Save")

    press(page, "Run now")
    page.fill("[name=params]", "no equals sign")
    press(page, "Run")
    expect(page.locator("#run .fault")).to_contain_text("NAME=VALUE")
    page.fill("[name=params]", "to=<img src=x onerror=alert(1)>")
    press(page, "Run")
    expect(page.locator("#reason")).to_have_text("failed on dev: exit code 3")
    expect(page.locator("#output")).to_have_text("<img src=x onerror=alert(1)>")
    expect(page.locator("time").first).to_contain_text("UTC+08")

    follow(page, "Overview")
    expect(page.locator("h1")).to_contain_text("Needs attention")
    follow(page, "failed on dev: exit code 3")
    press(page, "Retry")
    expect(page.locator("dl").first).to_contain_text("A retry of")


def test_pause_replay_backfill_delete_and_restore(dev, visit):
    dev.apply("{name: tick, every: 1s, command: 'true'}", "default")
    page = visit("/ns/default/jobs/tick")
    press(page, "Pause")
    expect(page.locator("#missed")).to_contain_text("was paused")
    press(page, "Resume")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    press(page, "Replay")
    expect(page.locator("#missed")).to_contain_text("Replayed")
    assert '"REPLAY"' in dev.cli("instance", "list", "--job", "tick", "-o", "json")

    press(page, "Backfill")
    page.fill("#backfill [name=from]", "2020-01-01T00:00:01")
    page.fill("#backfill [name=to]", "2020-01-01T00:00:03")
    press(page, "Start")
    expect(page.get_by_text("Runs made: 3.")).to_be_visible()
    press(page, "Delete")
    expect(page.locator("h1")).to_contain_text("Deleted")
    press(page, "Restore")
    expect(page.locator("#definition")).to_contain_text("RestoreJob")
    dev.cli("job", "delete", "tick")


def test_an_edit_that_conflicts_is_caught_and_a_clone_keeps_every_key(dev, visit):
    dev.apply("{name: a, command: [echo, one], priority: 3}", "edits")
    page = visit("/ns/edits/jobs/a")
    follow(page, "Edit")
    page.fill("[name=timeout]", "5m")
    cookies = page.context.cookies()
    page.context.clear_cookies()
    press(page, "Save")
    expect(page.locator("#stale")).to_contain_text("session has ended")
    page.context.add_cookies(cookies)
    press(page, "Edit as YAML")
    expect(page.locator("[name=yaml]")).to_have_value(re.compile('timeout: "5m"'))
    dev.apply("{name: a, command: [echo, two], priority: 3}", "edits")
    press(page, "Save")
    expect(page.locator("#conflict")).to_contain_text("- command: [echo, two]")
    assert "timeout" not in dev.cli("job", "export", "-n", "edits")
    press(page, "Save over it")
    follow(page, "Clone")
    press(page, "Save")
    expect(page.locator("h1")).to_have_text("a-copy")
    original, copy = (dev.cli("job", "export", name, "-n", "edits") for name in ["a", "a-copy"])
    assert copy == original.replace("name: a", "name: a-copy") and "timeout: 5m" in copy and "priority: 3" in copy


def test_a_viewer_is_refused(dev, visit):
    dev.apply("{name: a, command: 'true'}", "viewed")
    page = visit("/ns/viewed/tokens")
    page.fill("main [name=name]:visible", "reader")
    press(page, "Create")
    secret = page.locator("#secret").inner_text()
    page.locator("summary").click()
    press(page, "Sign out")
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    follow(page, "Jobs")
    follow(page, "a")
    expect(page.locator("h1")).to_have_text("a")
    expect(page.locator("main button:visible")).to_have_count(0)
    page.goto(dev.url("/ns/viewed/edit?job=a"))
    press(page, "Save")
    expect(page.locator("#refusal")).to_contain_text("has the role viewer, and this call needs operator")


def test_output_and_state_stay_live_through_a_failover(dev, visit):
    dev.apply("{name: count, command: 'for n in $(seq 1000); do echo $n; sleep 0.1; done'}", "default")
    page = visit("/ns/default/instances/" + dev.cli("run", "count"))
    # The second time, the node that serves the page is the one to die.
    for leader in [dev.find(r"Servers: +[^,]+,([^,]+)"), dev.find(r"Servers: +([^,]+)")]:
        dev.cli("health", "--server", leader, "--wait", "1m")
        dev.cli("cluster", "transfer", leader)
        os.kill(int(dev.find(f"node {leader} is process (\\d+)")), signal.SIGKILL)
        seen = len(page.locator("#output").inner_text().split())
        expect(page.locator("#output")).to_contain_text(f"\n{seen + 70}\n{seen + 71}\n")
    lines = page.locator("#output").inner_text().split()
    assert lines == [str(n + 1) for n in range(len(lines))]
    expect(page.locator("#stale")).to_be_hidden()
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("Cancelled")


def test_the_keyboard_drains_an_executor_and_keeps_its_place_through_an_update(dev, visit):
    page = visit("/ns/default/executors")
    for key in ["Tab", "Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#list")).to_contain_text("an operator has drained it")
    page.get_by_role("button", name="Give it work").focus()
    dev.apply("{name: paced, command: 'true', finish_within: 1m}", "default")
    expect(page.locator("#list")).to_contain_text("finish_within")
    page.keyboard.press("Enter")
    expect(page.locator("#list .badge")).to_have_text("Ready")


def test_every_page_fits_in_both_languages_themes_and_widths(dev, visit, screenshots):
    dev.apply(
        """
        - {name: clean-logs, description: Deletes logs older than a week, cron: 0 2 * * *, command: "true"}
        - {name: sync-orders, every: 1s, command: "sleep 0.$(shuf -i 1-6 -n 1)"}
        - {name: send-invoices, every: 2s, command: "echo 'mail.example.com: connection refused'; exit 1"}
        - {name: resize-images, every: 1s, handler: resize, group: media}
        - {name: poll-prices, every: 1s, missed: skip, command: "true"}
        - {name: extract, cron: "*/15 9-17 * * MON-FRI", timezone: Europe/Berlin, command: "true"}
        - {name: transform, after: extract, command: "true"}
        - {name: load, after: [extract, transform], command: "true"}
        - name: push
          shards: 120
          range: 0..1000000
          max_parallel: 20
          command: |
            test $QUORON_SHARD_INDEX != 7 || exit 2
            for n in 1 2 3 4 5 6 7 8 9; do echo sent $n; echo progress $n 9 >$QUORON_REPORT; sleep 1; done
        """,
        "default",
    )
    dev.cli("run", "extract", "--wait")
    dev.cli("executor", "drain", "dev")
    # A due time is missed after 5 seconds without an executor.
    time.sleep(7)
    dev.cli("executor", "drain", "dev", "--undo")
    page = visit("/ns/default")
    expect(page.locator("#overview")).to_contain_text("missed: there was no leader or no executor")
    expect(page.locator("#overview")).to_contain_text("mail.example.com: connection refused")
    push = dev.cli("run", "push")
    paths = ["", "/jobs", "/jobs/poll-prices", "/jobs/transform", "/edit?job=extract", "/instances"]
    paths += ["/executors", "/nodes", "/tokens", "/namespaces", "/jobs/absent", f"/instances/{push}"]
    for name, language, options in [
        ("desk", "en", {"viewport": {"width": 1200, "height": 760}}),
        ("phone", "zh-CN", {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark"}),
    ]:
        page = visit("/ns/default", locale=language, **options)
        for number, path in enumerate(paths):
            page.goto(dev.url("/ns/default" + path))
            expect(page.locator("nav a").first).to_have_text("Overview" if language == "en" else "概览")
            page.screenshot(path=screenshots / f"{name}-{number}.png", full_page=True)
            assert page.locator("body").evaluate("body => body.scrollWidth <= innerWidth"), path

    page.locator("summary").click()
    page.select_option("[name=quoron-language]", "en")
    page.select_option("[name=quoron-theme]", "light")
    page.fill("[name=quoron-zone]", "Asia/Kolkata")
    press(page, "应用")
    expect(page.locator("time").first).to_contain_text("UTC+05:30")
    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("nav a").first).to_have_text("Overview")
