// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Links that delay, limit or lose packets.

use anyhow::{ensure, Context, Result};

use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::workload::{await_reachable, client_server, ping};

pub fn scenarios() -> Vec<Scenario> {
    let link = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().disruptive().slow();
        scenario.when(|setup| setup.is_connectx() && setup.is_stock())
    };
    vec![
        link("link_delay", delay),
        link("link_rate", rate),
        link("link_loss", loss),
    ]
}

/// Runs `body` while the link of guest 1's first port has `options`.
fn impaired<T>(guest: Guest<'_>, options: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    guest.run(&format!("lab-fabric link guest1:1 {options}"))?;
    let outcome = body();
    guest.run("lab-fabric link guest1:1").and(outcome)
}

/// The number that follows `before` in `text`.
fn number_after(text: &str, before: &str) -> Result<f64> {
    let rest = text.split_once(before).map(|(_, rest)| rest.trim_start());
    let digits = rest.and_then(|it| it.split(|c: char| !c.is_ascii_digit() && c != '.').next());
    digits
        .and_then(|it| it.parse().ok())
        .with_context(|| format!("no number after {before:?}:\n{text}"))
}

/// A busy host can only add to a round trip.
fn delay(fabric: &Fabric) -> Result<()> {
    let [a, b] = fabric.pair();
    await_reachable(a, &b.address())?;
    let report = impaired(a, "--delay 60ms", || a.run("ping -c 3 -i 0.2 guest1"))?;
    // A guest's clock may be off by 5%.
    ensure!(
        number_after(&report, "mdev =")? > 114.0,
        "too quick:\n{report}"
    );
    Ok(())
}

/// A busy host can only lower a rate.
fn rate(fabric: &Fabric) -> Result<()> {
    let [a, b] = fabric.pair();
    let writes = "ib_write_bw -F --iters 100 --report_gbits --output bandwidth";
    let report = impaired(a, "--rate 50M", || client_server(a, b, writes))?;
    let gigabits = number_after(&report, "")?;
    ensure!((0.001..0.053).contains(&gigabits), "not limited:\n{report}");
    Ok(())
}

/// rping reads each message, writes it back, and compares.
fn loss(fabric: &Fabric) -> Result<()> {
    let [a, b] = fabric.pair();
    await_reachable(a, &b.address())?;
    let errors = format!("cat {}/counters/port_rcv_errors", b.port_directory(1)?);
    let before: u64 = b.run(&errors)?.parse()?;
    let rping = "rping -V -v -S 60000 -C 40 -a 192.0.2.2";
    let server = b.spawn(&format!("{rping} -s >/dev/null"))?;
    b.wait_for("rdma resource show cm_id | grep LISTEN.*rping")?;
    // The connection is made first, since its management packets are retried after many seconds.
    let client = format!(
        "{rping} -c | {{ read -r _ && lab-fabric link guest1:1 --loss 5% --seed 1 &&
             head -n 39 | grep -c '^ping data'; lab-fabric link guest1:1; cat; }}"
    );
    let count = a.run(&client)?;
    ensure!(count.starts_with("39"), "rping ended early: {count:.200}");
    server.finish()?;
    let lost = b.run(&errors)?.parse::<u64>()? - before;
    ensure!(lost >= 10, "only {lost} packets were lost");
    a.wait_for("grep 'num:129' /var/log/opensm.log")
        .and_then(|()| ping(a, b, 56))
}
