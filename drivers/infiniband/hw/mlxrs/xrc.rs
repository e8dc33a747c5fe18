// SPDX-License-Identifier: GPL-2.0

//! XRC domains.
//!
//! A target QP belongs to a domain and to no process. Each message names an SRQ of that domain,
//! whose PD and CQ it then uses. The QP's context must still name a PD and CQs of its own, so the
//! domain has a PD with no region and a CQ that stays empty.

use crate::{
    chip::Chip,
    cq::IdleCq,
    mr::Pd,
    numbers::Number,
    verbs::Verbs, //
};
use kernel::prelude::*;

pub(crate) struct Xrcd<C: Chip> {
    pub(crate) cq: IdleCq<C>,
    pub(crate) pd: Pd,
    number: Number,
}

impl<C: Chip> Xrcd<C> {
    pub(crate) fn new(verbs: &Verbs<C>) -> Result<Self> {
        let tables = &verbs.hardware.tables;
        Ok(Self {
            number: tables.xrcds.take()?,
            pd: Pd::new(tables)?,
            cq: IdleCq::new(verbs)?,
        })
    }

    pub(crate) fn number(&self) -> u16 {
        // CAST: The limits allow 2^16 domains at most.
        self.number.get() as u16
    }
}
