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
    _pd: Pd,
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
        let entry = Entry::new(hardware, mpt.with_pd(pd.number()))?;
        *rkey = entry.key(hardware);
        Ok(Self {
            _entry: entry,
            _pd: pd.clone(),
        })
    }
}
