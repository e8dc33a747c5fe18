// SPDX-License-Identifier: GPL-2.0 OR MIT

//! IPoIB, and the standard RDMA programs, between guests.

use anyhow::{ensure, Result};

use super::Scenario;
use crate::fabric::Fabric;
use crate::workload::{client_server, in_connected_mode, ipoib_under_resize, ping, CONNECTED_MTU};

/// Fills the MTU of IPoIB's datagram mode.
const DATAGRAM_PAYLOAD: u32 = 2044 - 28;

pub fn scenarios() -> Vec<Scenario> {
    let pingpong = |name, command| Scenario::new(name, move |fabric| pingpong(fabric, command));
    let perftest = |name| Scenario::new(name, move |fabric| perftest(fabric, name));
    vec![
        Scenario::new("ipoib_datagram", ipoib_datagram).core(),
        Scenario::new("ipoib_connected", |f| in_connected_mode(f, ipoib_connected)),
        Scenario::new("ipoib_resize_datagram", ipoib_resize)
            .core()
            .ours(),
        Scenario::new("ipoib_resize_connected", |f| {
            in_connected_mode(f, ipoib_resize)
        })
        .ours(),
        pingpong("rc_pingpong", "ibv_rc_pingpong --chk"),
        pingpong("rc_pingpong_events", "ibv_rc_pingpong --chk --events").core(),
        pingpong("ud_pingpong", "ibv_ud_pingpong --chk"),
        perftest("ib_write_bw").core(),
        perftest("ib_read_bw"),
        perftest("ib_send_bw"),
    ]
}

fn ipoib_datagram(fabric: &Fabric) -> Result<()> {
    fabric
        .pairs()
        .try_for_each(|[a, b]| ping(a, b, DATAGRAM_PAYLOAD))
}

fn ipoib_connected(fabric: &Fabric) -> Result<()> {
    fabric
        .pairs()
        .try_for_each(|[a, b]| ping(a, b, CONNECTED_MTU - 28))
}

fn ipoib_resize(fabric: &Fabric) -> Result<()> {
    ipoib_under_resize(fabric, 200).map(drop)
}

fn pingpong(fabric: &Fabric, command: &str) -> Result<()> {
    fabric.pairs().try_for_each(|[client, server]| {
        let output = client_server(client, server, &format!("{command} --iters 200"))?;
        ensure!(output.contains("200 iters in"), "unfinished:\n{output}");
        Ok(())
    })
}

fn perftest(fabric: &Fabric, program: &str) -> Result<()> {
    fabric.pairs().try_for_each(|[client, server]| {
        let command = format!("{program} --CPU-freq --size 65536 --iters 500");
        let output = client_server(client, server, &command)?;
        let is_result = |line: &str| line.split_whitespace().take(2).eq(["65536", "500"]);
        ensure!(output.lines().any(is_result), "no result:\n{output}");
        Ok(())
    })
}
