// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to the receive queue of a QP.

use crate::chip::Format;
use crate::error::{Errno, EINVAL};
use crate::qp::Queues;
use crate::request::RecvWr;
use crate::wq::Poster;
use queue::segment::SgList;
use queue::wq::Batch;

#[inline(always)]
fn put<F: Format>(
    qp: &Queues<F>,
    poster: &mut Poster,
    batch: &mut Batch<usize>,
    id: u64,
    sges: impl SgList,
) {
    let counter = poster.head;
    qp.receives.push(poster, counter, id);
    let segments = qp.receive.write(counter, sges);
    qp.receive.commit(batch, segments, &qp.doorbells);
}

/// Posts `wr` if it is the usual request, alone and with one entry, and otherwise changes nothing.
#[inline(always)]
pub fn post_usual<F: Format>(qp: &Queues<F>, wr: RecvWr<'_>) -> Option<()> {
    let sge = wr.only_sge().filter(|_| wr.next().is_none())?;
    let mut poster = qp.receives.poster.try_lock()?;
    qp.receives.has_room(&poster, 0).then(|| {
        let mut batch = Batch::new(poster.head);
        put(qp, &mut poster, &mut batch, wr.id(), sge);
        qp.receive.ring(&mut batch, &qp.doorbells);
    })
}

/// Posts a chain. An error comes with the first request that was not posted.
pub fn post<'a, F: Format>(
    qp: &Queues<F>,
    mut next: Option<RecvWr<'a>>,
) -> Result<(), (Errno, RecvWr<'a>)> {
    let mut poster = qp.receives.poster.lock();
    let mut batch = Batch::new(poster.head);
    let result = loop {
        let Some(wr) = next else {
            break Ok(());
        };
        if !qp.receives.has_room(&poster, 0) {
            break Err((qp.receives.refusal(), wr));
        }
        let Some(sges) = wr.sges(qp.receive.wq.layout.max_sge) else {
            break Err((EINVAL, wr));
        };
        put(qp, &mut poster, &mut batch, wr.id(), sges);
        next = wr.next();
    };
    qp.receive.ring(&mut batch, &qp.doorbells);
    result
}
