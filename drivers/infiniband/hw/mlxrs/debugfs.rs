// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/kernel/debug/mlxrs/<PCI address>`.

use crate::{
    chip::Chip,
    cq::{
        KernelCq,
        Requester,
        Statistics, //
    },
    hardware::Hardware,
    srq::KernelSrq, //
};
use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};
use support::debugfs::{
    DeviceDir,
    File, //
};

/// The files of one adapter.
pub(crate) struct Files {
    _files: [File; 3],
    cqs: DeviceDir,
    srqs: DeviceDir,
}

/// The files of one kernel CQ. Dropping them waits for reads and writes in progress.
pub(crate) type CqFiles = [File; 3];

/// The same, for a kernel SRQ.
pub(crate) type SrqFiles = [File; 2];

impl Files {
    pub(crate) fn new<C: Chip>(
        dir: &DeviceDir,
        hardware: &Arc<Hardware<C>>,
        resizes: &Arc<Statistics>,
    ) -> Result<Self> {
        Ok(Self {
            _files: [
                dir.file(
                    c"limits",
                    hardware.clone(),
                    |hw, f| hw.limits().show(f),
                    None,
                )?,
                dir.file(c"resizes", resizes.clone(), |all, f| all.show(f), None)?,
                dir.file(
                    c"resources",
                    hardware.clone(),
                    |hw, f| hw.tables.show(f),
                    None,
                )?,
            ],
            cqs: dir.subdir(c"cq")?,
            srqs: dir.subdir(c"srq")?,
        })
    }

    pub(crate) fn add_cq<C: Chip>(
        &self,
        cqn: u32,
        cq: &Arc<KernelCq<C>>,
        owner: Option<&CStr>,
    ) -> Result<CqFiles> {
        let (dir, owner) = queue_dir(&self.cqs, cqn, owner)?;
        Ok([
            owner,
            dir.file(c"resizes", cq.clone(), |cq, f| cq.statistics.show(f), None)?,
            dir.file(
                c"size",
                cq.clone(),
                |cq, f| writeln!(f, "{}", cq.capacity()),
                Some(|cq, text| cq.resize(parse_size(text)?, Requester::Operator)),
            )?,
        ])
    }

    pub(crate) fn add_srq<C: Chip>(
        &self,
        hardware: &Arc<Hardware<C>>,
        srq: &Arc<KernelSrq<C>>,
        owner: Option<&CStr>,
    ) -> Result<SrqFiles> {
        let (dir, owner) = queue_dir(&self.srqs, srq.srqn, owner)?;
        Ok([
            owner,
            dir.file(
                c"size",
                (srq.clone(), hardware.clone()),
                |(srq, _), f| writeln!(f, "{}", srq.geometry().capacity),
                Some(|(srq, hardware), text| srq.grow(hardware, parse_size(text)?, None)),
            )?,
        ])
    }
}

/// Creates the directory of queue `number`, and the file in it that names its `owner`.
fn queue_dir(parent: &DeviceDir, number: u32, owner: Option<&CStr>) -> Result<(DeviceDir, File)> {
    let dir = parent.subdir(&CString::try_from_fmt(fmt!("{}", number))?)?;
    let file = dir.file(
        c"owner",
        CString::try_from(owner.unwrap_or_default())?,
        |owner, f| f.write_fmt(fmt!("{}\n", &**owner)),
        None,
    )?;
    Ok((dir, file))
}

fn parse_size(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| EINVAL)
}
