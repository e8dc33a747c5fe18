// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Growth of kernel SRQs: the test ULP's own, and IPoIB's through debugfs.

use anyhow::{ensure, Result};
use mlxrs_lab::Chip;

use super::{kernel, Scenario};
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::workload::{in_connected_mode, iperf_and_ping, ping, ulp_case, MAX_ROUNDS};

const EINVAL: u64 = 22;
const EOPNOTSUPP: u64 = 95;

/// The size of the SRQ that IPoIB asks for, once it is rounded.
const IPOIB_SIZE: u32 = 511;

pub fn scenarios() -> Vec<Scenario> {
    let case = |name| kernel::scenario(name, kernel::plain).when(grows);
    vec![
        case("srq_growth").core(),
        case("srq_growth_to_maximum"),
        case("srq_growth_keeps_limit"),
        case("srq_growth_bad_size"),
        case("srq_growth_under_traffic"),
        kernel::scenario("srq_growth_without_memory", kernel::without_memory)
            .when(grows)
            .when(Setup::is_debug),
        kernel::scenario("srq_growth_unsupported", unsupported)
            .core()
            .when(|setup| !grows(setup)),
        Scenario::new("ipoib_srq_growth", |f| in_connected_mode(f, ipoib))
            .local()
            .slow()
            .when(grows),
    ]
}

pub fn grows(setup: &Setup) -> bool {
    setup.all_run_mlxrs()
        && setup.chips != [Chip::Arbel]
        && !(setup.is_connectx() && setup.lacks("srq-resize"))
}

pub fn user_srqs_grow(setup: &Setup) -> bool {
    grows(setup) && setup.has_our_provider()
}

pub fn unsupported(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    let run = ulp_case(guest, case)?;
    run.outcome?;
    let errno = if guest.runs_mlxrs() {
        EOPNOTSUPP
    } else {
        EINVAL
    };
    run.program.expect("errno", errno)
}

/// Finds the `size` files of IPoIB's SRQs, of which each port has one.
const FIND_FILES: &str =
    "files=$(grep -lx ib_ipoib /sys/kernel/debug/mlxrs/*/srq/*/owner | sed 's/owner$/size/')";

/// Takes each step only once more packets have arrived.
const GROW_WHILE_BUSY: &str = "
    count=/sys/class/net/ib0/statistics/rx_packets
    for size in 512 2047 4000; do
        read -r before <$count
        while read -r now <$count && [ $now -lt $((before + 20)) ]; do sleep 0.1; done
        for file in $files; do echo $size >$file || exit; done
    done";

fn sizes(guest: Guest<'_>) -> Result<String> {
    guest.run(&format!("{FIND_FILES}; sort -u $files"))
}

fn all_have(fabric: &Fabric, size: u32) -> Result<bool> {
    let sizes: Vec<_> = fabric.guests().map(sizes).collect::<Result<_>>()?;
    Ok(sizes.iter().all(|text| *text == size.to_string()))
}

fn ipoib(fabric: &Fabric) -> Result<()> {
    let guests @ [client, server] = fabric.pair();
    ensure!(all_have(fabric, IPOIB_SIZE)?, "sizes: {}", sizes(client)?);
    let growers = guests.map(|guest| guest.spawn(&format!("{FIND_FILES}{GROW_WHILE_BUSY}")));
    for round in 1.. {
        iperf_and_ping(client, server, &[server.address()])?;
        if all_have(fabric, 4095)? {
            break;
        }
        ensure!(round < MAX_ROUNDS, "sizes: {}", sizes(client)?);
    }
    growers
        .into_iter()
        .try_for_each(|job| job?.finish().map(drop))?;
    // The traffic may have ended with the last step.
    iperf_and_ping(client, server, &[server.address()])?;

    let file = client.run(&format!("{FIND_FILES}; set -- $files; echo $1"))?;
    for text in ["4094", "0", "32768", "4294971391", "-1", "many", r"\n"] {
        let error = client.refused_write(&file, text)?;
        ensure!(error.ends_with("Invalid argument"), "{text:?}: {error}");
    }
    ensure!(all_have(fabric, 4095)?, "sizes: {}", sizes(client)?);
    ping(client, server, 8000)
}
