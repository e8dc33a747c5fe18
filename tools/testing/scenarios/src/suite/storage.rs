// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One guest serves a disk through a storage ULP, and another writes and verifies it with fio.
//! The `storage-*` scripts in `guest` set each ULP up.

use anyhow::{ensure, Context, Result};

use super::victim::recovering;
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::transfer::{on_the_same_connections, under_resize, CQ_POOL};
use crate::workload::await_reachable;

const DISK: &str = "/tmp/export/disk";
const DISK_MIB: u64 = 16;

#[derive(Clone, Copy)]
struct Protocol {
    script: &'static str,
    /// The modules that own the CQs, at the initiator and at the target.
    owners: [&'static str; 2],
}

pub fn scenarios() -> Vec<Scenario> {
    let storage = |name: &str, script, owners| {
        let protocol = Protocol { script, owners };
        Scenario::new(format!("storage_{name}"), move |fabric| {
            fabric.pairs().try_for_each(|pair| {
                protocol.exercise(pair)?;
                take_down(script, pair)
            })
        })
        .service()
        .packages("fio")
    };
    let srp = ["ib_srp", CQ_POOL];
    vec![
        storage("nvme", "storage-nvme", [CQ_POOL; 2]).when(Setup::is_connectx),
        storage("srp", "storage-srp", srp).slow(),
        storage("iser", "storage-iser", [CQ_POOL; 2])
            .when(Setup::is_connectx)
            .packages("services")
            .slow(),
        storage("nfs", "storage-nfs", ["rpcrdma"; 2])
            .when(Setup::is_connectx)
            .packages("services")
            .slow(),
        after_failure("nvme", "storage-nvme").when(Setup::is_connectx),
        after_failure("srp", "storage-srp").when(|setup| !setup.is_connectx()),
        // It stays connected: with either driver, ib_srpt warns when a channel on an SRQ closes.
        Scenario::new("storage_srp_srq", move |fabric| {
            let protocol = Protocol {
                script: "USE_SRQ=1 storage-srp",
                owners: srp,
            };
            fabric.pairs().try_for_each(|pair| protocol.exercise(pair))
        })
        .service()
        .packages("fio")
        .slow()
        .spoils_lab(),
    ]
}

/// Exports the disk, and returns the portal for the script's `connect`.
fn serve(script: &str, [initiator, target]: [Guest<'_>; 2]) -> Result<String> {
    await_reachable(initiator, &target.address())?;
    target.run(&format!(
        "mkdir -p /tmp/export && truncate --size {DISK_MIB}M {DISK}"
    ))?;
    let gid = initiator.run(&format!("cat {}/gids/0", initiator.port_directory(1)?))?;
    target.run(&format!("{script} serve {} {gid}", target.address()))
}

fn take_down(script: &str, [initiator, target]: [Guest<'_>; 2]) -> Result<()> {
    initiator.run(&format!("{script} disconnect"))?;
    target.run(&format!("{script} stop && rm {DISK}")).map(drop)
}

/// The initiator's adapter fails under load. Its I/O must fail or resume, and the disk work again.
fn after_failure(name: &str, script: &'static str) -> Scenario {
    let run = move |fabric: &Fabric| {
        let [target, initiator] = fabric.pair();
        let portal = serve(script, [initiator, target])?;
        let path = initiator.run(&format!("{script} connect {portal}"))?;
        let writer = initiator.spawn(&format!(
            "until [ -e /tmp/enough ]; do
                 dd if=/dev/zero of={path} oflag=direct conv=nocreat bs=64k count=64 || break
                 touch /tmp/writing
             done"
        ))?;
        initiator.wait_for("ls /tmp/writing")?;
        recovering(fabric, || initiator.run("lab-fault catastrophe").map(drop))?;
        initiator.run("touch /tmp/enough")?;
        writer.finish()?;
        let path = initiator.run(&format!("{script} reconnect {portal}"))?;
        write_and_verify(initiator, &path, 1)?;
        // Lockdep objects to nvmet's own locks when its port is taken down.
        if script == "storage-nvme" && fabric.setup.is_debug() {
            return initiator.run("storage-nvme disconnect").map(drop);
        }
        take_down(script, [initiator, target])
    };
    let scenario = Scenario::new(format!("storage_{name}_after_failure"), run);
    scenario.local().disruptive().packages("fio").ours().slow()
}

impl Protocol {
    fn exercise(self, pair @ [initiator, target]: [Guest<'_>; 2]) -> Result<()> {
        let Self { script, owners } = self;
        let portal = serve(script, pair)?;
        let path = initiator.run(&format!("{script} connect {portal}"))?;

        on_the_same_connections(initiator, || {
            under_resize([(initiator, owners[0]), (target, owners[1])], |round| {
                write_and_verify(initiator, &path, round)
            })?;
            // fio would miss a fault that reading undoes.
            let stored = target.spawn(&format!("cksum <{DISK}"))?;
            let read = initiator.run(&format!("dd if={path} iflag=direct bs=1M | cksum"))?;
            let stored = stored.finish()?;
            ensure!(read == stored, "the disk has {stored}, but reads as {read}");
            Ok(())
        })
    }
}

/// Fills the disk with blocks of mixed sizes in random order, and checks the CRC of each.
fn write_and_verify(guest: Guest<'_>, path: &str, seed: u32) -> Result<()> {
    let report = guest.run(&format!(
        "fio --name=verify --filename={path} --allow_file_create=0 --size={DISK_MIB}M --thread \
         --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --bsrange=4k-128k \
         --randseed={seed} --verify=crc32c --verify_fatal=1 --verify_state_save=0 \
         --clocksource=clock_gettime --output-format=json"
    ))?;
    let json: serde_json::Value = serde_json::from_str(&report).context("fio's report")?;
    let bytes = |direction: &str| json["jobs"][0][direction]["io_bytes"].as_u64();
    let (written, verified) = (bytes("write"), bytes("read"));
    ensure!(
        written == Some(DISK_MIB << 20) && verified == written,
        "fio wrote {written:?} bytes and verified {verified:?}"
    );
    Ok(())
}
