// SPDX-License-Identifier: GPL-2.0

//! The ring of a user SRQ, and mapping a larger one for our own provider.

use crate::{
    abi::UserQueue,
    context::Caller, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};
use mlxrs_core::{
    hca::Hca,
    srq, //
};
use queue::layout::WqLayout;
use rdma::mr::Access;

struct State {
    queue: UserQueue,
    layout: WqLayout,
    /// The slots that the adapter knows of. They are more than the layout's if a growth failed late.
    mapped: u32,
}

#[pin_data]
pub(crate) struct UserSrq {
    #[pin]
    state: Mutex<State>,
}

impl UserSrq {
    pub(crate) fn new(queue: UserQueue, layout: WqLayout) -> Result<Pin<KBox<Self>>> {
        let state = State {
            queue,
            layout,
            mapped: layout.slots,
        };
        KBox::pin_init(pin_init!(Self { state <- new_mutex!(state) }), GFP_KERNEL)
    }

    pub(crate) fn layout(&self) -> WqLayout {
        self.state.lock().layout
    }

    /// Makes the SRQ hold at least `max_wr` requests, and arms it if there is a `limit`.
    ///
    /// The request has the address of the whole new ring, which a stock library does not give. Its
    /// first pages ought to be the old ring's. If they are not, only the caller's own receives go
    /// astray, as the adapter just reads a ring and checks each key that it finds there.
    ///
    /// After an error the SRQ is as it was.
    pub(crate) fn grow(
        &self,
        hca: &Hca,
        caller: &dyn Caller,
        srqn: u32,
        max_wr: u32,
        limit: Option<u32>,
    ) -> Result {
        let address: u64 = caller.udata().read()?;
        let mut state = self.state.lock();
        let new = srq::plan_growth(hca, &state.layout, max_wr, limit)?;
        if new.slots > state.mapped {
            let size = new.size().into();
            let umem = caller.pin(address, size, Access::empty())?;
            let command = |ring| srq::grow(hca, srqn, &new, ring);
            state.queue.ring.remap(hca, (umem, size), command)?;
            state.mapped = new.slots;
        }
        if let Some(limit) = limit {
            srq::arm(hca, srqn, limit)?;
        }
        state.layout = new;
        Ok(())
    }
}
