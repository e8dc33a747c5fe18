// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a CQ's lock guards, and turning its next CQE into the completion of a request.

use crate::chip::Format;
use crate::error::{Result, EIO, ENOENT};
use crate::lock::wait_for;
use crate::members::{Joining, Members};
use crate::qp::Queues;
use crate::slots::Ring;

use crate::sys::ibv_wc;
use crate::wc;
use crate::wq::Requests;
use hca::connectx::XRC_TARGET_QPN;
use queue::cq::CqRing;
use queue::cqe::{self, Cqe, Entry, ENTRY_UNITS};
use queue::layout::WqLayout;
use queue::memory::{self, Ring as _, Slot};
use queue::wq::WorkQueue;
use ring::{Look, Slots};

use std::mem::MaybeUninit;
use std::sync::Mutex;

pub type EntryRing = Ring<ENTRY_UNITS>;

/// Room for completions.
pub type Places<'a> = &'a mut [MaybeUninit<ibv_wc>];

pub struct Poller<F: Format> {
    pub ring: CqRing<F, EntryRing>,
    pub members: Members<F>,
}

/// The SRQ that a CQE names, if it is that of a receive on an XRC target.
pub fn xrc_srqn(cqe: &impl Cqe) -> Option<u32> {
    let origin = cqe.origin();
    (origin.qpn & XRC_TARGET_QPN != 0 && !origin.is_send).then(|| cqe.source().qpn)
}

/// The slot of the request that `cqe` is for, if it names one. Otherwise it is for the oldest.
#[inline(always)]
fn index<E: Cqe>(layout: &WqLayout, cqe: &E, is_named: bool) -> Option<u32> {
    is_named.then(|| E::slot_index(cqe.origin().position, layout))
}

/// Completes a request of `wq`. Returns its `wr_id`, and any CQE that is to take this one's place.
fn complete<F: Format>(
    requests: &Requests,
    wq: &WorkQueue<impl memory::Ring>,
    entry: &Entry,
) -> (u64, Option<Entry>) {
    let cqe = F::Cqe::new(*entry);
    let index = index(
        &wq.layout,
        &cqe,
        cqe.origin().is_send || F::Cqe::NAMES_RECEIVES,
    );
    // The WQE is read before its slot is given back to the poster.
    let next = cqe
        .error()
        .and(index)
        .and_then(|index| F::next_in_chain(entry, wq, index));
    (requests.complete(index), next)
}

#[inline(always)]
fn qpn_in<F: Format>(first_word: u32) -> u32 {
    F::Cqe::new([first_word, 0, 0, 0, 0, 0, 0, 0]).origin().qpn
}

/// Reports `entry`, which is a CQE of `qp`, in `place` if it is a success.
#[inline(always)]
fn report_success<F: Format, const PLAIN: bool>(
    entry: impl Slot,
    qp: &Queues<F>,
    place: &mut MaybeUninit<ibv_wc>,
) -> Option<()> {
    // The compiler cannot drop or delay a read of a CQE, so each word is read only if it is needed.
    let wanted = if PLAIN {
        F::Cqe::CONNECTED_WORDS
    } else {
        u8::MAX
    };
    let cqe = F::Cqe::new(cqe::read(entry, wanted));
    let mut report = |wr_id, wc| {
        _ = place.write(ibv_wc {
            wr_id,
            qp_num: qp.qpn(),
            ..wc
        })
    };
    if cqe.is_successful_send() {
        let wc = wc::sent(&cqe)?;
        report(qp.sends.complete(index(&qp.send.wq.layout, &cqe, true)), wc);
        return Some(());
    }
    let wc = match PLAIN {
        true => wc::received(&cqe)?,
        false => wc::received_from(&cqe, qp.link())?,
    };
    if let Some(srq) = qp.srq.as_ref().filter(|_| !PLAIN) {
        report(srq.complete(cqe.origin().position)?, wc);
    } else {
        report(
            qp.receives
                .complete(index(&qp.receive.wq.layout, &cqe, F::Cqe::NAMES_RECEIVES)),
            wc,
        );
    }
    Some(())
}

impl<F: Format> Poller<F> {
    /// Fills `out` up to the first CQE that is not a success on this side of any seam, and returns
    /// the places that are left. It leaves all that is rare to [`Self::take`].
    ///
    /// `PLAIN` may be set if [`Members::have_plain_receives`].
    #[inline(always)]
    pub fn take_successes<'a, const PLAIN: bool>(&mut self, mut out: Places<'a>) -> Places<'a> {
        // CQEs come in runs from one QP, which is then looked up once.
        let mut last: Option<(u32, &Queues<F>)> = None;
        while !out.is_empty() {
            // Found before the look, whose barrier would have the compiler find it again.
            let entry = self.ring.slots().0.slot(self.ring.counter());
            if self.ring.look() != Look::Completion {
                break;
            }
            let first = entry.read(0, 0);
            let qp = match last {
                Some((word, qp)) if word == first => qp,
                _ => match self.members.qp(qpn_in::<F>(first)) {
                    Some(qp) => last.insert((first, qp)).1,
                    None => break,
                },
            };
            let [place, ..] = out else {
                break;
            };
            if report_success::<F, PLAIN>(entry, qp, place).is_none() {
                break;
            }
            cqe::release::<F::Protocol>(entry);
            self.ring.step_past_released();
            out = out.get_mut(1..).unwrap_or_default();
        }
        out
    }

    /// Takes the next completion, whatever it is, and returns it with its CQE.
    ///
    /// # Errors
    ///
    /// `ENOENT` if there is none. `EIO` for a CQE that matches no request, which is left in place.
    pub fn take(&mut self, joining: &Mutex<Joining<F>>) -> Result<(ibv_wc, Entry)> {
        let counter = self.ring.peek().ok_or(ENOENT)?;
        let entry = self.ring.slots().load(counter);
        let judged = self.judge(&entry).or_else(|| {
            self.members.admit(&mut wait_for(joining));
            self.judge(&entry)
        });
        let (wc, next) = judged.ok_or(EIO)?;
        match next {
            Some(next) => self.ring.slots().overwrite(counter, next),
            None => self.ring.consume(),
        }
        Ok((wc, entry))
    }

    fn judge(&self, entry: &Entry) -> Option<(ibv_wc, Option<Entry>)> {
        let cqe = F::Cqe::new(*entry);
        let (origin, qp_num) = (cqe.origin(), cqe.origin().qpn);
        let qp = self.members.qp(qp_num);
        let wc = wc::any(&cqe, qp.map(Queues::link).unwrap_or_default())?;
        let (wr_id, next) = match qp {
            Some(qp) if origin.is_send => complete::<F>(&qp.sends, &qp.send.wq, entry),
            Some(qp) => match &qp.srq {
                Some(srq) => (srq.complete(origin.position)?, None),
                None => complete::<F>(&qp.receives, &qp.receive.wq, entry),
            },
            None => (
                self.members
                    .srqs
                    .get(&xrc_srqn(&cqe)?)?
                    .complete(origin.position)?,
                None,
            ),
        };
        Some((
            ibv_wc {
                wr_id,
                qp_num,
                ..wc
            },
            next,
        ))
    }
}
