// SPDX-License-Identifier: GPL-2.0

//! The scatter/gather lists of ib_core, as `queue` reads them.

use queue::{
    segment::{
        SgList,
        Sge, //
    },
    srq::ReceiveChain, //
};
use rdma::{
    wq::SharedRequest,
    wr::{
        self,
        RecvWrs, //
    }, //
};

#[derive(Clone, Copy)]
pub(super) struct Sges<'a>(pub(super) &'a [wr::Sge]);

impl SgList for Sges<'_> {
    #[inline(always)]
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator {
        self.0.iter().map(|sge| Sge {
            address: sge.addr,
            length: sge.length,
            lkey: sge.lkey,
        })
    }
}

/// A chain of requests for an SRQ.
pub(super) struct SrqChain<'a, 'b>(pub(super) &'a mut RecvWrs<'b>);

impl ReceiveChain for SrqChain<'_, '_> {
    type Id = SharedRequest;

    #[inline(always)]
    fn first(&self) -> Option<impl SgList> {
        self.0.first().map(Sges)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<SharedRequest> {
        self.0.take()
    }
}
