// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling, arming and resizing a CQ, and the queues that join and leave it.

use crate::buffer::Buffer;
use crate::chip::Format;
use crate::error::{Result, EINVAL, EIO, ENOENT};
use crate::lock::{wait_for, Guard, Lock, Threads};
use crate::members::{self, Joining};
use crate::poll::{xrc_srqn, EntryRing, Places, Poller};
use crate::qp::Queues;
use crate::records::Records;
use crate::slots::Ring;
use crate::srq::SharedQueue;

use crate::sys::ibv_wc;
use crate::uar::Uar;
use queue::cq::{CqDoorbell, CqRing};
use queue::cqe::{Cqe, Entries, ENTRY_SIZE};
use ring::{Carry, CompletionRing, Consumer, Refusal, Slots, Verdict};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The most CQEs that a resize or a clean handles in one hold of the lock.
const STEP_BUDGET: u32 = 64;

/// Makes `slots` CQEs of `size` bytes ready to be given to the adapter.
pub fn entries<F: Format>(buffer: Buffer, slots: u32, size: u32) -> Result<Entries<EntryRing>> {
    let mut entries = Entries(Ring::new(Arc::new(buffer), 0, slots, size, ENTRY_SIZE)?);
    Consumer::<F::Protocol, _>::prepare(&mut entries);
    Ok(entries)
}

pub struct Cq<F: Format> {
    pub poller: Lock<Poller<F>>,
    pub joining: Mutex<Joining<F>>,
    doorbell: CqDoorbell<F, Uar, Records>,
    /// One more than the completion events so far.
    arm_sequence: AtomicU8,
    /// Serialises resizes and cleans.
    maintenance: Mutex<()>,
}

#[expect(improper_ctypes_definitions, reason = "only Rust calls them")]
impl<F: Format> Cq<F> {
    pub fn new(
        entries: Entries<EntryRing>,
        uar: Uar,
        records: Records,
        cqn: u32,
        threads: Threads,
    ) -> Self {
        records.assign(cqn);
        let (ring, (joining, members)) = (
            CompletionRing::new(Consumer::new(entries, 0)),
            members::none(),
        );
        Self {
            poller: Lock::new(Poller { ring, members }, threads),
            joining: Mutex::new(joining),
            doorbell: CqDoorbell::new(uar, records, cqn),
            arm_sequence: AtomicU8::new(1),
            maintenance: Mutex::new(()),
        }
    }

    /// Tells the adapter of the slots that have been freed, and releases the lock.
    #[inline(always)]
    pub fn release(&self, mut poller: Guard<'_, Poller<F>>) {
        self.doorbell.report(&mut poller.ring);
    }

    fn with_ring<R>(&self, step: impl FnOnce(&mut CqRing<F, EntryRing>) -> R) -> R {
        let mut poller = self.poller.lock();
        let result = step(&mut poller.ring);
        self.release(poller);
        result
    }

    /// Returns the number of completions that it has put in `out`, or else a negative errno.
    ///
    /// What it calls is `extern "C"` and so cannot unwind, which lets it jump there and saves five instructions.
    #[inline(always)]
    pub fn poll(&self, out: Places<'_>) -> c_int {
        match self.poller.try_lock() {
            Some(poller) if poller.ring.is_settled_empty() => 0,
            Some(poller) if poller.members.have_plain_receives() => match out {
                [place] => self.poll_one(poller, place),
                _ => self.poll_locked::<true>(poller, out),
            },
            Some(poller) => self.poll_locked::<false>(poller, out),
            None => self.poll_contended(out),
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn poll_contended(&self, out: Places<'_>) -> c_int {
        self.poll_locked::<false>(self.poller.lock(), out)
    }

    /// Compiled apart, since without a loop it needs few registers.
    #[inline(never)]
    extern "C" fn poll_one(
        &self,
        poller: Guard<'_, Poller<F>>,
        place: &mut MaybeUninit<ibv_wc>,
    ) -> c_int {
        self.fill::<true>(poller, slice::from_mut(place))
    }

    #[inline(never)]
    extern "C" fn poll_locked<const PLAIN: bool>(
        &self,
        poller: Guard<'_, Poller<F>>,
        out: Places<'_>,
    ) -> c_int {
        self.fill::<PLAIN>(poller, out)
    }

    #[inline(always)]
    fn fill<const PLAIN: bool>(&self, mut poller: Guard<'_, Poller<F>>, out: Places<'_>) -> c_int {
        let room = out.len();
        let left = poller.take_successes::<PLAIN>(out);
        let count = (room - left.len()) as c_int;
        if !left.is_empty() && !poller.ring.is_settled_empty() {
            return self.poll_any(poller, left, count);
        }
        self.release(poller);
        count
    }

    #[cold]
    #[inline(never)]
    fn poll_any(
        &self,
        mut poller: Guard<'_, Poller<F>>,
        out: Places<'_>,
        mut count: c_int,
    ) -> c_int {
        for place in out {
            match poller.take(&self.joining) {
                Ok((wc, _)) => _ = place.write(wc),
                // An error would lose the completions before it, so it waits for the next call.
                Err(error) if error == ENOENT || count != 0 => break,
                Err(error) => {
                    poller.ring.consume();
                    count = -error.0;
                    break;
                }
            }
            count += 1;
        }
        self.release(poller);
        count
    }

    #[inline(always)]
    pub fn arm(&self, solicited_only: bool) {
        self.doorbell
            .arm(self.arm_sequence.load(Relaxed), solicited_only);
    }

    pub fn count_event(&self) {
        self.arm_sequence.fetch_add(1, Relaxed);
    }

    /// Moves the CQ to a ring of `slots`, which `allocate` makes and `command` gives to the kernel.
    ///
    /// Pollers go on meanwhile, because the lock is held only for short steps, and for neither of those.
    pub fn resize(
        &self,
        slots: u32,
        allocate: impl FnOnce() -> Result<Entries<EntryRing>>,
        command: impl FnOnce(&Buffer) -> Result,
    ) -> Result {
        let _alone = wait_for(&self.maintenance);
        if slots == self.with_ring(|ring| ring.slots().count()) {
            return Ok(());
        }
        let next = allocate()?;
        let buffer = next.0.buffer().clone();
        match self.with_ring(|ring| ring.offer(next)) {
            Ok(()) => {}
            Err((Refusal::TooSmall, _next)) => return Err(EINVAL),
            Err((Refusal::Busy, _next)) => return Err(EIO),
        }

        let answer = command(&buffer);
        match answer {
            // The adapter may be writing to either ring, so both stay until the CQ goes.
            Ok(()) if self.carry(Verdict::Switched, u32::MAX) != Some(Carry::Finished) => {
                return Err(EIO)
            }
            Ok(()) => {}
            // No errno tells a refusal from an adapter that switched rings and then failed. The limit keeps
            // the search from following the traffic of one that refused.
            Err(_) => {
                let limit = self.with_ring(|ring| ring.carry_limit());
                self.carry(Verdict::Unknown, limit.div_ceil(STEP_BUDGET));
            }
        }
        let _freed_without_the_lock = self.with_ring(|ring| ring.reclaim());
        answer
    }

    /// Carries until the end, or for that many `steps`.
    fn carry(&self, verdict: Verdict, steps: u32) -> Option<Carry> {
        let step = |_| self.with_ring(|ring| ring.carry(verdict, STEP_BUDGET));
        (0..steps)
            .map(step)
            .find(|&outcome| outcome != Carry::Unfinished)
    }

    fn clean(&self, mut step: impl FnMut(&mut CqRing<F, EntryRing>) -> bool) {
        let _alone = wait_for(&self.maintenance);
        while !self.with_ring(&mut step) {}
    }

    /// Removes the CQEs of a QP that is in reset or has been destroyed.
    pub fn clean_qp(&self, qp: &Queues<F>) {
        let free_receive = |position| _ = qp.srq.as_ref().map(|srq| srq.complete(position));
        self.clean(|ring| queue::cq::clean::<F>(ring, qp.qpn(), STEP_BUDGET, free_receive));
    }

    /// Forgets a QP that has been destroyed, and its CQEs.
    pub fn remove_qp(&self, qp: &Queues<F>) {
        self.clean_qp(qp);
        let mut poller = self.poller.lock();
        poller
            .members
            .remove_qp(&mut wait_for(&self.joining), qp.qpn());
    }

    /// Forgets an XRC SRQ that has been destroyed, and its CQEs.
    pub fn remove_srq(&self, srq: &SharedQueue<F>) {
        let is_its = |entry: &_| xrc_srqn(&F::Cqe::new(*entry)) == Some(srq.number());
        self.clean(|ring| ring.clean(STEP_BUDGET, is_its));
        let mut poller = self.poller.lock();
        poller.members.admit(&mut wait_for(&self.joining));
        poller.members.srqs.remove(&srq.number());
    }
}
