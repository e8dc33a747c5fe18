// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What ethtool shows and changes.

use anyhow::{ensure, Result};

use crate::ethernet::{changed, exchange, rings_under_traffic, settle};
use crate::fabric::{Fabric, Guest};
use crate::suite::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let local = |name, body: fn(&Fabric) -> Result<()>| Scenario::new(name, body).local();
    vec![
        local("net_ethtool_reports", reports),
        local("net_ethtool_settings", settings).slow(),
        local("net_self_test", self_test),
        local("net_carrier", carrier),
        local("net_rings_under_traffic", |it| {
            rings_under_traffic(it, 12).map(drop)
        }),
    ]
}

/// Checks that `ethtool OPTIONS eth0` prints each of `wanted`, whatever the spacing.
fn expect(guest: Guest<'_>, options: &str, wanted: &[&str]) -> Result<()> {
    let text = guest.run(&format!("ethtool {options} eth0"))?;
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    let missing = wanted.iter().find(|it| !words.contains(**it));
    ensure!(
        missing.is_none(),
        "no {missing:?} in `ethtool {options}`:\n{text}"
    );
    Ok(())
}

fn reports(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    let bus = format!("bus-info: {}", guest.pci_address()?);
    let lists: [(&str, &[&str]); 7] = [
        ("-i", &["firmware-version: 2.42.5000", &bus]),
        (
            "",
            &["Speed: 40000Mb/s", "Duplex: Full", "Link detected: yes"],
        ),
        (
            "-k",
            &[
                "rx-checksumming: on",
                "tcp-segmentation-offload: on",
                "receive-hashing: on",
            ],
        ),
        ("-a", &["RX: on TX: on"]),
        (
            "-T",
            &[
                "hardware-transmit",
                "hardware-receive",
                "hardware-raw-clock",
            ],
        ),
        ("-m", &["Identifier"]),
        ("-S", &["rx_packets:", "tx0_bytes:", "rx_csum_good:"]),
    ];
    lists
        .iter()
        .try_for_each(|(options, wanted)| expect(guest, options, wanted))
}

/// Each takes effect, and traffic goes on.
fn settings(fabric: &Fabric) -> Result<()> {
    let pair = fabric.pair();
    for (change, undo, show, wanted) in [
        (
            "-G eth0 rx 256 tx 128",
            "-G eth0 rx 1024 tx 1024",
            "-g",
            "RX: 256",
        ),
        (
            "-L eth0 rx 1 tx 1",
            "-L eth0 rx 2 tx 2",
            "-l",
            "Current hardware settings: RX: 1 TX: 1",
        ),
        (
            "-C eth0 adaptive-rx off rx-usecs 90",
            "-C eth0 adaptive-rx on",
            "-c",
            "rx-usecs: 90",
        ),
        ("-A eth0 tx off", "-A eth0 tx on", "-a", "TX: off"),
        (
            "-s eth0 speed 10000 autoneg off",
            "-s eth0 autoneg on speed 40000",
            "",
            "Speed: 10000Mb/s",
        ),
    ] {
        let commands = [change, undo].map(|it| format!("ethtool {it}"));
        changed(pair, [&commands[0], &commands[1]], || {
            exchange(pair)?;
            expect(pair[0], show, &[wanted])
        })?;
    }
    pair[0]
        .run("! ethtool -G eth0 rx 1000000 && ! ethtool -L eth0 rx 1000")
        .map(drop)
}

fn self_test(fabric: &Fabric) -> Result<()> {
    let pair = fabric.pair();
    let report = pair[0].run("ethtool -t eth0 offline")?;
    ensure!(
        report.contains("PASS") && report.contains("Loopback"),
        "{report}"
    );
    settle(pair)
}

fn carrier(fabric: &Fabric) -> Result<()> {
    let pair @ [_, far] = fabric.pair();
    for (action, carrier) in [("pull", 0), ("plug", 1)] {
        far.run(&format!("lab-fabric {action} guest1:1"))?;
        far.wait_for(&format!("grep -x {carrier} /sys/class/net/eth0/carrier"))?;
    }
    exchange(pair)
}
