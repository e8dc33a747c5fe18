// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames of every kind, with and without each offload.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, changed, exchange, exchange_between, settle, with_vlan};
use crate::fabric::{Fabric, Guest};
use crate::suite::Scenario;
use crate::transfer::{through_groups, with_ipv6, Pair};
use crate::workload::ping;

pub fn scenarios() -> Vec<Scenario> {
    let between = |name, body: fn(Pair<'_>) -> Result<()>| {
        Scenario::new(name, move |fabric| fabric.pairs().try_for_each(body))
    };
    vec![
        Scenario::new("net_identity", identity).core(),
        between("net_frame_sizes", frame_sizes).core(),
        between("net_ipv4", exchange).core(),
        between("net_ipv6", ipv6),
        between("net_multicast", multicast).core(),
        between("net_offloads", offloads).slow(),
        between("net_jumbo_frames", jumbo_frames),
        between("net_vlan", vlan),
        Scenario::new("net_beside_infiniband", beside_infiniband)
            .core()
            .when(|setup| setup.has_infiniband()),
        Scenario::new("net_against_virtio", against_virtio)
            .local()
            .slow()
            .when(|setup| setup.is_stock()),
    ]
}

/// A host's network configuration matches on these.
fn identity(fabric: &Fabric) -> Result<()> {
    for (index, guest) in fabric.guests().enumerate() {
        let facts = "cd /sys/class/net/eth0 && cat address dev_port mtu && readlink -f device";
        let facts = guest.run(facts)?;
        let wanted = format!("00:02:c9:00:{:02x}:01\n0\n1500\n", index + 1);
        let is_right = facts.starts_with(&wanted) && facts.ends_with(&guest.pci_address()?);
        ensure!(is_right, "{facts}");
    }
    Ok(())
}

/// Those that need padding, go inline in one block or two, fit BlueFlame, and fill the MTU.
fn frame_sizes([near, far]: Pair<'_>) -> Result<()> {
    [0, 2, 3, 17, 62, 63, 200, 1472]
        .into_iter()
        .try_for_each(|size| ping(near, far, size))
}

fn ipv6(pair: Pair<'_>) -> Result<()> {
    with_ipv6(pair, |addresses| exchange_between(pair, addresses))
}

fn multicast(pair: Pair<'_>) -> Result<()> {
    through_groups(pair, 1400, |echo| echo.exchange(50, 1))
}

fn expect_no_checksum_errors(guest: Guest<'_>) -> Result<()> {
    let counts = guest.run("nstat --ignore --noupdate '*CsumErrors'")?;
    ensure!(!counts.contains("CsumErrors"), "{counts}");
    Ok(())
}

/// The far end's stack checks what the near end's offloads have made, and the other way round.
fn offloads(pair @ [near, far]: Pair<'_>) -> Result<()> {
    for (guest, features) in [
        (far, "rx off gro off"),
        (near, "tso off"),
        (near, "tx off sg off"),
    ] {
        guest.run(&format!("ethtool -K eth0 {features}"))?;
        exchange(pair)?;
        ipv6(pair)?;
    }
    for guest in pair {
        guest.run("ethtool -K eth0 rx on gro on tx on sg on tso on")?;
        expect_no_checksum_errors(guest)?;
    }
    Ok(())
}

fn jumbo_frames(pair @ [near, far]: Pair<'_>) -> Result<()> {
    changed(
        pair,
        ["ip link set eth0 mtu 9000", "ip link set eth0 mtu 1500"],
        || {
            // On both sides of each further receive buffer.
            for size in [1473, 4054, 4055, 8972] {
                ping(near, far, size)?;
            }
            exchange(pair)
        },
    )?;
    near.run("! ip link set eth0 mtu 20000")?;
    ensure!(attribute(near, "mtu")? == 1500, "a refused MTU took effect");
    Ok(())
}

fn vlan(pair: Pair<'_>) -> Result<()> {
    with_vlan(pair, |addresses| {
        exchange_between(pair, addresses)?;
        pair[1].run("ethtool -K eth0 rxvlan off txvlan off")?;
        exchange_between(pair, addresses)?;
        pair[1].run("ethtool -K eth0 rxvlan on txvlan on").map(drop)
    })
}

/// IPoIB needs multicast, whose entries change their format with the steering mode.
fn beside_infiniband(fabric: &Fabric) -> Result<()> {
    let pair = fabric.pair();
    exchange_between(pair, &[1, 2].map(|host| format!("198.51.100.{host}")))?;
    exchange(pair)
}

/// virtio-net has no offloads here, so Linux's own stack judges each checksum and segment.
fn against_virtio(shared: &Fabric) -> Result<()> {
    let files = crate::suite::guest_files(shared.setup.kernel)?;
    let fabric = Fabric::boot_as(&shared.setup, |config| {
        config.rxe_guests = vec![1];
        config.files.extend(files);
    })?;
    let pair @ [card, virtio] = fabric.pair();
    settle(pair)?;
    for pair in [pair, [virtio, card]] {
        frame_sizes(pair)?;
        exchange(pair)?;
        ipv6(pair)?;
        with_vlan(pair, |addresses| exchange_between(pair, addresses))?;
    }
    pair.into_iter().try_for_each(expect_no_checksum_errors)?;
    card.run("ethtool -S eth0 | grep 'tso_packets: [1-9]'")?;
    fabric.shutdown()
}
