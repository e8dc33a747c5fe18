// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    id::allocator::Id,
    tables::Tables, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// A protection domain. Its regions hold clones, because one can outlive its verbs object.
#[derive(Clone)]
pub struct Pd(Arc<Domain>);

#[pin_data]
struct Domain {
    id: Id,
    #[pin]
    windows: Mutex<u32>,
}

impl Pd {
    /// Allocates a PD.
    pub fn new(tables: &Tables) -> Result<Self> {
        let id = tables.pds.alloc()?;
        let domain = pin_init!(Domain { id, windows <- new_mutex!(0) });
        Arc::pin_init(domain, GFP_KERNEL).map(Self)
    }

    /// The number that contexts know it by.
    pub fn number(&self) -> u32 {
        self.0.id.get()
    }

    /// The count of its memory windows. Only while it has some can one of its regions be bound.
    pub(crate) fn windows(&self) -> &Mutex<u32> {
        &self.0.windows
    }
}
