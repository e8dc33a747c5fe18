// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/kernel/debug/mlxrs/<PCI address>`.

use crate::{
    chip::Chip,
    cq::{
        KernelCq,
        Requester,
        Statistics, //
    }, //
};
use kernel::{
    fmt,
    prelude::*,
    str::CString,
    sync::Arc, //
};
use support::debugfs::{
    Dir,
    File, //
};

/// The files of one adapter.
pub(crate) struct Files {
    _resizes: File,
    cqs: Dir,
}

/// The files of one kernel CQ. Dropping them waits for reads and writes in progress.
pub(crate) type CqFiles = [File; 3];

impl Files {
    pub(crate) fn new(root: &Dir, name: &CStr, resizes: &Arc<Statistics>) -> Result<Self> {
        let dir = Dir::new(Some(root), name)?;
        Ok(Self {
            _resizes: dir.file(
                c"resizes",
                resizes.clone(),
                |totals, f| totals.show(f),
                None,
            )?,
            cqs: Dir::new(Some(&dir), c"cq")?,
        })
    }

    pub(crate) fn add_cq<C: Chip>(
        &self,
        cqn: u32,
        cq: &Arc<KernelCq<C>>,
        owner: Option<&CStr>,
    ) -> Result<CqFiles> {
        let dir = Dir::new(Some(&self.cqs), &CString::try_from_fmt(fmt!("{}", cqn))?)?;
        let owner = CString::try_from(owner.unwrap_or_default())?;
        Ok([
            dir.file(
                c"owner",
                owner,
                |owner, f| f.write_fmt(fmt!("{}\n", &**owner)),
                None,
            )?,
            dir.file(c"resizes", cq.clone(), |cq, f| cq.statistics.show(f), None)?,
            dir.file(c"size", cq.clone(), show_size, Some(set_size))?,
        ])
    }
}

fn show_size<C: Chip>(cq: &Arc<KernelCq<C>>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    writeln!(f, "{}", cq.capacity())
}

fn set_size<C: Chip>(cq: &Arc<KernelCq<C>>, text: &str) -> Result {
    cq.resize(
        text.trim().parse().map_err(|_| EINVAL)?,
        Requester::Operator,
    )
}
