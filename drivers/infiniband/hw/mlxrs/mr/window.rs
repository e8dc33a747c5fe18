// SPDX-License-Identifier: GPL-2.0

//! Memory windows. The kernel only creates them: a process binds them by work request.

use super::{
    entry::Entry,
    Pd, //
};
use crate::{
    chip::Chip,
    hardware::Hardware, //
};
use hca::memory::{
    Mpt,
    MptState, //
};
use kernel::prelude::*;
use rdma::mr::MwType;

pub(crate) struct Window {
    _entry: Entry,
    _counted: Counted,
}

/// Counts a window in its PD.
struct Counted(Pd);

impl Counted {
    fn new(pd: &Pd) -> Self {
        *pd.0.windows.lock() += 1;
        Self(pd.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *self.0 .0.windows.lock() -= 1;
    }
}

impl Window {
    /// Creates a window that is bound to nothing, and sets `rkey`.
    pub(crate) fn new<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        kind: MwType,
        rkey: &mut u32,
    ) -> Result<Self> {
        if !C::has_windows(hardware, kind) {
            return Err(EOPNOTSUPP);
        }
        let mpt = match kind {
            // It is always valid, and is unbound by having no bytes.
            MwType::Type1 => Mpt::zeroed(),
            MwType::Type2 => Mpt::zeroed()
                .with_state(MptState::FREE)
                .with_bound_to_qp(true)
                .with_local_invalidate(true)
                .with_remote_invalidate(true),
        };
        let counted = Counted::new(pd);
        let entry = Entry::new(hardware, mpt.with_pd(pd.number()))?;
        *rkey = entry.key(hardware);
        Ok(Self {
            _entry: entry,
            _counted: counted,
        })
    }
}
