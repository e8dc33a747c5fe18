// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/kernel/debug/mlxrs/<PCI address>`.

use crate::statistics::Statistics;
use kernel::{
    fmt,
    prelude::*,
    str::CString,
    sync::Arc, //
};
use mlxrs_core::{
    caps::Limits,
    hca::Hca, //
};
use support::debugfs::{
    DeviceDir,
    File, //
};

/// The files of one adapter. Each kernel CQ and SRQ adds its own.
pub(crate) struct Files {
    _files: [File; 2],
    pub(crate) cqs: DeviceDir,
    pub(crate) srqs: DeviceDir,
}

impl Files {
    pub(crate) fn new(dir: &DeviceDir, hca: &Arc<Hca>, resizes: &Arc<Statistics>) -> Result<Self> {
        Ok(Self {
            _files: [
                dir.file(
                    c"limits",
                    hca.clone(),
                    |hca, f| show_limits(hca.limits(), f),
                    None,
                )?,
                dir.file(c"resizes", resizes.clone(), |all, f| all.show(f), None)?,
            ],
            cqs: dir.subdir(c"cq")?,
            srqs: dir.subdir(c"srq")?,
        })
    }
}

/// Writes `NAME COUNT` lines, with the names that `resources` has for the same things.
fn show_limits(limits: &Limits, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let count = |range: &core::ops::Range<u32>| range.end.saturating_sub(range.start);
    [
        ("qps", count(&limits.qps)),
        ("cqs", count(&limits.cqs)),
        ("srqs", count(&limits.srqs)),
        ("eqs", count(&limits.eqs)),
        ("keys", count(&limits.mpts)),
        ("pds", count(&limits.pds)),
        ("xrcds", count(&limits.xrcds)),
        ("uars", count(&limits.uars).saturating_sub(1)),
        ("mtt_entries", count(&limits.mtts)),
        ("multicast_groups", limits.mcgs),
        ("max_cqe", limits.max_cqe),
        ("max_wr", limits.wq.max_wr),
        ("max_sge", limits.wq.max_sge),
        ("max_wqe_size", limits.wq.max_wqe_size),
        ("max_srq_wr", limits.max_srq_wr),
        ("max_srq_sge", limits.max_srq_sge),
        ("max_message", limits.max_message),
        ("initiator_depth", limits.initiator_depth),
        ("responder_depth", limits.responder_depth),
    ]
    .into_iter()
    .try_for_each(|(name, value)| writeln!(f, "{name} {value}"))
}

/// Creates the directory of queue `number`, and the file in it that names its `owner`.
pub(crate) fn queue_dir(
    parent: &DeviceDir,
    number: u32,
    owner: Option<&CStr>,
) -> Result<(DeviceDir, File)> {
    let dir = parent.subdir(&CString::try_from_fmt(fmt!("{}", number))?)?;
    let file = dir.file(
        c"owner",
        CString::try_from(owner.unwrap_or_default())?,
        |owner, f| f.write_fmt(fmt!("{}\n", &**owner)),
        None,
    )?;
    Ok((dir, file))
}

/// Reads what was written to a queue's `size` file.
pub(crate) fn parse_size(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| EINVAL)
}
