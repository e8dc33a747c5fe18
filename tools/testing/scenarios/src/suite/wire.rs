// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the guests' kernels put on the wire.

use anyhow::{bail, ensure, Result};

use super::Scenario;
use crate::fabric::Fabric;
use crate::setup::Setup;
use crate::workload::{in_connected_mode, ping, uncounted_ulp_case};

/// What Linux fills free objects and free pages with. Shorter runs would occur by chance.
const POISONS: [[u8; 4]; 2] = [[0x6b; 4], [0xaa; 4]];
/// Comes before poison that is sent on purpose, and has no byte of it.
const MARK: [u8; 4] = *b"test";

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::new("wire_has_no_stale_memory", no_stale_memory)
        .local()
        .ours()
        .slow()
        .when(Setup::is_stock)]
}

/// Makes each kind of packet that the driver has a part in: subnet management, performance and
/// connection management, datagrams, multicast and connected traffic.
fn send_all_kinds(fabric: &Fabric) -> Result<()> {
    let [a, b] = fabric.pair();
    let lid = b.lid(1)?;
    a.run(&format!(
        "ibnetdiscover && smpquery nodedesc {lid} && smpquery pkeys {lid} 1 && perfquery {lid} 1"
    ))?;
    ping(a, b, 1)?;
    in_connected_mode(fabric, |_| ping(a, b, 5001))?;
    ["datagram", "write_with_immediate", "atomics"]
        .into_iter()
        .try_for_each(|case| uncounted_ulp_case(b, case))
}

/// Boots guests of its own, whose uninitialised memory can be recognised.
fn no_stale_memory(shared: &Fabric) -> Result<()> {
    let file = shared.log_dir().join("poisoned.pcap");
    let fabric = Fabric::boot_as(&shared.setup, |config| {
        config.poison = true;
        config.pcap = Some(file.clone());
    })?;
    let [a, b] = fabric.pair();
    b.run("grep -x 1 /sys/kernel/slab/kmalloc-64/poison")?;
    send_all_kinds(&fabric)?;
    let pattern = u64::from_be_bytes([MARK, POISONS[0]].concat()[..].try_into()?);
    a.run(&format!("ping -n -c 1 -p {pattern:x} {}", b.address()))?;
    fabric.shutdown()?;

    let capture = std::fs::read(&file)?;
    let is_poison = |run: &[u8]| POISONS.iter().any(|poison| poison == run);
    let Some(first) = capture.windows(4).position(is_poison) else {
        bail!("{} lacks the poison of the last ping", file.display());
    };
    ensure!(
        capture[..first].ends_with(&MARK),
        "{} has uninitialised memory at byte {first}",
        file.display()
    );
    Ok(())
}
