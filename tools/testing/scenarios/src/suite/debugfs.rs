// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The driver's debugfs files and tracepoints, tried on IPoIB's CQs.

use anyhow::{ensure, Context, Result};

use super::Scenario;
use crate::counts::Counts;
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::workload::ping;

/// IPoIB asks for a send CQ of 128 entries.
const ASKED: u32 = 128;
const FIRST_SIZE: u32 = 255;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("debugfs_lists_kernel_cqs", lists_kernel_cqs),
        Scenario::new("debugfs_size", size),
        Scenario::new("debugfs_bad_size", bad_size),
        Scenario::new("debugfs_limits", limits),
        Scenario::new("tracepoints", tracepoints).when(Setup::is_stock),
    ]
    .into_iter()
    .map(|scenario| scenario.ours().local())
    .collect()
}

fn limits(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    let limits = Counts::parse(&guest.run(&format!("cat {}/limits", guest.debugfs()?))?);
    let verbs = Counts::parse(
        &guest.run(r"ibv_devinfo -v | sed -En 's/^\s*(max_\w+):\s*([0-9]+)$/\1 \2/p'")?,
    );
    for (own, theirs) in [
        ("qps", "max_qp"),
        ("max_cqe", "max_cqe"),
        ("max_wr", "max_qp_wr"),
    ] {
        limits.expect(own, verbs.get(theirs)?)?;
    }
    Ok(())
}

fn tracepoints(fabric: &Fabric) -> Result<()> {
    let trace = fabric.guest(0).run(
        "set -e; cd /sys/kernel; mountpoint -q tracing || mount -t tracefs tracefs tracing
         set -- $(grep -lx ib_ipoib debug/mlxrs/*/cq/*/owner); size=${1%owner}size; old=$(cat $size)
         echo 1 >tracing/events/mlxrs/enable; echo 5000 >$size; echo 0 >tracing/events/mlxrs/enable
         echo $old >$size; cut -d : -f 2- tracing/trace",
    )?;
    let address = fabric.guest(0).pci_address()?;
    let mut rest = trace.as_str();
    for (point, what) in [
        ("resize", "requested"),
        ("resize", "switching"),
        ("command", "MODIFY_CQ"),
        ("event", "COMMAND"),
        ("answer", "MODIFY_CQ"),
        ("resize", "carrying"),
        ("resize", "swapped"),
        ("resize", "completed"),
    ] {
        let line = format!("mlxrs_{point}: {address} {what} object=");
        (_, rest) = rest
            .split_once(&line)
            .with_context(|| format!("no {line} in its place:\n{trace}"))?;
    }
    Ok(())
}

/// The owner and size of each CQ that `rdma res show cq` lists, sorted.
fn tracked(guest: Guest<'_>) -> Result<Vec<(String, u32)>> {
    let listing = guest.run(&format!("rdma res show cq dev {}", guest.device()?))?;
    let mut cqs = Vec::new();
    for line in listing.lines() {
        let field = |name| {
            let mut words = line.split_whitespace().skip_while(|word| *word != name);
            words.nth(1).with_context(|| format!("no {name} in {line}"))
        };
        let owner = field("comm")?.trim_matches(['[', ']']);
        cqs.push((owner.to_owned(), field("cqe")?.parse()?));
    }
    cqs.sort();
    Ok(cqs)
}

#[derive(Debug)]
struct Entry {
    directory: String,
    owner: String,
    size: u32,
}

fn entries(guest: Guest<'_>) -> Result<Vec<Entry>> {
    let listing = guest.run(&format!(
        "for cq in {}/cq/*; do read -r owner <$cq/owner && read -r size <$cq/size && \
         echo $cq $owner $size || exit; done",
        guest.debugfs()?
    ))?;
    let parse = |line: &str| {
        let mut words = line.split(' ');
        Some(Entry {
            directory: words.next()?.to_owned(),
            owner: words.next()?.to_owned(),
            size: words.next()?.parse().ok()?,
        })
    };
    let entries: Option<_> = listing.lines().map(parse).collect();
    entries.with_context(|| format!("malformed CQ files:\n{listing}"))
}

/// Checks that debugfs and `rdma res show cq` agree, and returns what debugfs has.
fn agreed_entries(guest: Guest<'_>) -> Result<Vec<Entry>> {
    let (entries, tracked) = (entries(guest)?, tracked(guest)?);
    let mut ours: Vec<_> = entries.iter().map(|e| (e.owner.clone(), e.size)).collect();
    ours.sort();
    ensure!(ours == tracked, "debugfs has {ours:?}, rdma {tracked:?}");
    Ok(entries)
}

fn lists_kernel_cqs(fabric: &Fabric) -> Result<()> {
    let entries = agreed_entries(fabric.guest(0))?;
    let ipoib = entries.iter().filter(|e| e.owner == "ib_ipoib").count();
    ensure!(
        ipoib == 2 * usize::from(fabric.setup.ports()),
        "{entries:#?}"
    );
    Ok(())
}

struct SendCq<'a> {
    guest: Guest<'a>,
    directory: String,
}

impl<'a> SendCq<'a> {
    fn find(guest: Guest<'a>) -> Result<Self> {
        let mut entries = entries(guest)?.into_iter();
        let entry = entries.find(|e| e.owner == "ib_ipoib" && e.size == FIRST_SIZE);
        let directory = entry.context("IPoIB has no send CQ")?.directory;
        Ok(Self { guest, directory })
    }

    fn file(&self) -> String {
        format!("{}/size", self.directory)
    }

    fn counts(&self) -> Result<Counts> {
        let text = self.guest.run(&format!("cat {}/resizes", self.directory))?;
        Ok(Counts::parse(&text))
    }

    fn expect_size(&self, size: u32) -> Result<()> {
        let entries = agreed_entries(self.guest)?;
        let holds = |e: &Entry| e.directory == self.directory && e.size == size;
        ensure!(entries.iter().any(holds), "no size of {size}: {entries:#?}");
        Ok(())
    }

    /// `format` is for printf.
    fn write(&self, format: &str, size: u32) -> Result<()> {
        self.guest.write(&self.file(), format)?;
        self.expect_size(size)
    }
}

fn size(fabric: &Fabric) -> Result<()> {
    let [guest, peer] = fabric.pair();
    let cq = SendCq::find(guest)?;
    let (before, device_before) = (cq.counts()?, guest.resizes()?);
    cq.write(r"1000\n", 1023)?;
    // Rounds to the same ring, and so is not a resize.
    cq.write("512", 1023)?;
    cq.write(r"1024\r\n", 2047)?;
    ping(guest, peer, 56)?;
    cq.write(&ASKED.to_string(), FIRST_SIZE)?;
    cq.counts()?.since(&before)?.expect("completed", 3)?;
    let rise = guest.resizes()?.since(&device_before)?;
    rise.expect("completed", 3)?;
    ping(guest, peer, 56)
}

fn bad_size(fabric: &Fabric) -> Result<()> {
    let [guest, peer] = fabric.pair();
    let cq = SendCq::find(guest)?;
    let before = cq.counts()?;
    let below_owner = (ASKED - 1).to_string();
    let huge = "9".repeat(300);
    for text in [
        below_owner.as_str(),
        "0",
        "4294967295",
        // 2^32 + 1023, which must not wrap to a good size.
        "4294968319",
        &huge,
        "-1023",
        "1023x",
        "1023 2047",
        "1023.0",
        "many",
        r"\n",
        r"\377\376",
    ] {
        let error = guest.refused_write(&cq.file(), text)?;
        ensure!(error.ends_with("Invalid argument"), "{text:?}: {error}");
    }
    cq.expect_size(FIRST_SIZE)?;
    cq.counts()?.since(&before)?.expect("completed", 0)?;
    cq.write("511", 511)?;
    cq.write("255", FIRST_SIZE)?;
    ping(guest, peer, 56)
}
