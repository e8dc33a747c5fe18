// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hardware timestamps and the PTP clock, judged by linuxptp.

use anyhow::{ensure, Context, Result};

use crate::ethernet::{exchange, settle};
use crate::fabric::{Fabric, Guest};
use crate::suite::Scenario;

/// An emulated CPU may take long to fetch a timestamp. The short intervals only save time.
const PTP4L: &str = "ptp4l -H -m -q -i eth0 --tx_timestamp_timeout 5000 --logAnnounceInterval -1 \
    --announceReceiptTimeout 10 --logSyncInterval -1 --summary_interval -1";

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::new("net_ptp", ptp).slow().packages("ptp")]
}

/// The time of `eth0`'s clock, in seconds.
fn time(guest: Guest<'_>) -> Result<f64> {
    let output = guest.run("phc_ctl -q eth0 get")?;
    let mut words = output.split_whitespace().skip_while(|&word| word != "is");
    Ok(words.nth(1).context(output.clone())?.parse()?)
}

/// One clock is set days apart from the other, and must then follow it to a millisecond.
fn ptp(fabric: &Fabric) -> Result<()> {
    const START: f64 = 1e9;
    let pair @ [server, client] = fabric.pair();
    settle(pair)?;
    server.run(&format!("phc_ctl -q eth0 set {START}"))?;
    client.run(&format!("phc_ctl -q eth0 set {START} adj 500000"))?;
    let apart = time(client)? - time(server)?;
    ensure!(apart > 499_000.0, "the clocks are {apart} s apart");

    let daemons = [
        server.spawn(&format!("exec {PTP4L} --serverOnly 1"))?,
        client.spawn(&format!("exec {PTP4L} --clientOnly 1 >/tmp/ptp4l.log"))?,
    ];
    let locked = "grep -Ec 'master offset +-?[0-9]{1,6} s2' /tmp/ptp4l.log";
    client
        .wait_slowly_for(&format!("[ $({locked}) -ge 5 ]"))
        .with_context(|| client.run("tail /tmp/ptp4l.log").unwrap_or_default())?;
    let elapsed = time(client)? - START;
    ensure!(
        (0.0..1000.0).contains(&elapsed),
        "the client's clock is {elapsed} s past the server's start"
    );
    drop(daemons);

    for guest in pair {
        guest.run("hwstamp_ctl -i eth0 -t 0 -r 0")?;
    }
    exchange(pair)
}
