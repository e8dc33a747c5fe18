// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Growing a user SRQ, which only our own provider can.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{sync::Arc, thread};

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{setrlimit, Resource};

use crate::rig::{self, Link};
use crate::sequence::Sequence;
use crate::verbs::{raw, sys, Mr, Operation, Pd, Qp, QpSpec, Srq};

const SENDS: u32 = 32;
/// Each receive has a word of its own, which wraps only beyond the largest SRQ.
const WORDS: u64 = 1 << 16;

/// An SRQ whose receives are numbered, and a sender of numbered messages.
struct Inbox {
    link: Link,
    srq: Arc<Srq>,
    words: Mr,
    posted: AtomicU64,
    consumed: AtomicU64,
}

fn word(number: u64) -> std::ops::Range<usize> {
    let start = (number % WORDS) as usize * 8;
    start..start + 8
}

impl Inbox {
    fn new(pd: &Arc<Pd>, depth: u32) -> Result<Self> {
        let srq = Srq::new(pd, depth)?;
        let spec = QpSpec {
            srq: Some(srq.clone()),
            ..rig::spec(pd, SENDS, SENDS)?
        };
        let sizes = sys::ibv_qp_cap {
            max_inline_data: 8,
            ..spec.sizes()
        };
        let new = || Qp::with(&spec, sys::IBV_QPT_RC, sizes, 0);
        Ok(Self {
            link: Link::from_qps(&spec, [new()?, new()?], |_, _| {})?,
            srq,
            words: Mr::new(pd, WORDS as usize * 8)?,
            posted: 0.into(),
            consumed: 0.into(),
        })
    }

    fn pending(&self) -> u64 {
        let consumed = self.consumed.load(SeqCst);
        self.posted.load(SeqCst) - consumed
    }

    /// Posts receives until the SRQ is full.
    fn fill(&self) -> Result<()> {
        loop {
            let number = self.posted.load(SeqCst);
            match self.srq.receive(number, &[self.words.local(word(number))]) {
                Err(Errno::ENOMEM) => return Ok(()),
                posted => posted?,
            }
            self.posted.fetch_add(1, SeqCst);
        }
    }

    /// Passes up to [`SENDS`] messages. Returns each one's `wr_id`, and whether its data was right.
    fn pass(&self, count: u64) -> Result<Vec<(u64, bool)>> {
        let first = self.consumed.load(SeqCst);
        for number in first..first + count {
            self.link
                .requester
                .post_inline(number, Operation::Send, &(!number).to_ne_bytes())?;
        }
        let sent = rig::take(&self.link.send_cq, count as usize)?;
        ensure!(
            sent.iter().all(|wc| wc.status == sys::IBV_WC_SUCCESS),
            "{sent:?}"
        );
        let received = rig::take(&self.link.recv_cq, count as usize)?;
        self.consumed.fetch_add(count, SeqCst);
        let is_right = |id: u64| self.words.read(word(id)) == (!id).to_ne_bytes();
        Ok(Vec::from_iter(received.iter().map(|wc| {
            (
                wc.wr_id,
                wc.status == sys::IBV_WC_SUCCESS && is_right(wc.wr_id),
            )
        })))
    }

    /// Consumes `count` receives, each of which must complete in its turn with its own data.
    fn consume(&self, count: u64) -> Result<()> {
        let end = self.consumed.load(SeqCst) + count;
        for first in (end - count..end).step_by(SENDS as usize) {
            let numbers = first..end.min(first + u64::from(SENDS));
            let found = self.pass(numbers.end - first)?;
            ensure!(
                found.iter().copied().eq(numbers.map(|id| (id, true))),
                "from {first}: {found:?}"
            );
        }
        Ok(())
    }

    /// Checks that the SRQ reports and holds exactly `capacity` receives, and that they all work.
    fn exercise(&self, capacity: u32) -> Result<()> {
        self.fill()?;
        let found = (self.srq.query()?.max_wr, self.pending());
        ensure!(
            found == (capacity, capacity.into()),
            "it reports and holds {found:?}, not {capacity}"
        );
        self.consume(capacity.into())?;
        rig::expect_empty(&self.link.recv_cq)
    }
}

pub fn srq_growth() -> Result<()> {
    let pd = rig::open()?;
    let flags = pd.device.capability_flags()?;
    ensure!(
        flags & sys::IBV_DEVICE_SRQ_RESIZE != 0,
        "SRQ resize is not advertised"
    );
    // With the head of the free list at each slot.
    for consumed in 0..8 {
        let inbox = Inbox::new(&pd, 7)?;
        inbox.fill()?;
        inbox.consume(consumed)?;
        for (max_wr, capacity) in [(7, 7), (8, 15), (200, 255)] {
            inbox.srq.grow(max_wr)?;
            inbox.exercise(capacity)?;
            inbox.fill()?;
        }
    }
    Ok(())
}

pub fn srq_growth_to_maximum() -> Result<()> {
    let pd = rig::open()?;
    let most = pd.device.query()?.orig_attr.max_srq_wr.unsigned_abs();
    let inbox = Inbox::new(&pd, 1)?;
    inbox.fill()?;
    inbox.srq.grow(most)?;
    inbox.exercise(most)
}

pub fn srq_growth_keeps_limit() -> Result<()> {
    let pd = rig::open()?;
    let inbox = Inbox::new(&pd, 15)?;
    inbox.fill()?;
    inbox.srq.set_limit(10)?;
    inbox.srq.grow(100)?;
    inbox.consume(5)?;
    rig::expect_no_event(&pd.device)?;
    inbox.consume(1)?;
    rig::expect_event(&pd.device, sys::IBV_EVENT_SRQ_LIMIT_REACHED, None)
}

pub fn srq_growth_bad_request() -> Result<()> {
    let pd = rig::open()?;
    let most = pd.device.query()?.orig_attr.max_srq_wr.unsigned_abs();
    let (inbox, arena) = (Inbox::new(&pd, 15)?, raw::Arena::new()?);
    let (srq, end) = (&*inbox.srq, arena.start() + raw::Arena::SIZE as u64);
    inbox.fill()?;

    for (what, outcome, errno) in [
        ("a smaller size", srq.grow(14), Errno::EINVAL),
        ("too large a size", srq.grow(most + 1), Errno::EINVAL),
        ("the largest number", srq.grow(u32::MAX), Errno::EINVAL),
        (
            "a limit above the size",
            srq.grow_with_limit(31, 32),
            Errno::EINVAL,
        ),
        ("no ring", raw::grow_srq(srq, 255, None), Errno::EINVAL),
        (
            "a ring at null",
            raw::grow_srq(srq, 255, Some(0)),
            Errno::EFAULT,
        ),
        (
            "a ring within a page",
            raw::grow_srq(srq, 255, Some(arena.start() + 64)),
            Errno::EINVAL,
        ),
        (
            "a ring that is cut short",
            raw::grow_srq(srq, 1023, Some(end - 4096)),
            Errno::EFAULT,
        ),
        (
            "a ring that wraps",
            raw::grow_srq(srq, 1023, Some(!4095)),
            Errno::EINVAL,
        ),
    ] {
        ensure!(outcome == Err(errno), "{what} gave {outcome:?}");
    }
    setrlimit(Resource::RLIMIT_MEMLOCK, 4096, 4096)?;
    let outcome = rig::unprivileged(|| Ok(srq.grow(4095)))?;
    ensure!(
        outcome == Err(Errno::ENOMEM),
        "a ring over RLIMIT_MEMLOCK gave {outcome:?}"
    );
    inbox.exercise(15)?;
    srq.grow_with_limit(31, 0)?;
    inbox.exercise(31)
}

/// Grows SRQs while another thread posts and sends, and prints what was measured.
pub fn srq_growth_under_traffic() -> Result<()> {
    const SIZES: [u32; 6] = [15, 31, 63, 127, 255, 511];
    let pd = rig::open()?;
    for _ in 0..5 {
        let (inbox, mut sequence, mut corrupt) = (Inbox::new(&pd, 7)?, Sequence::default(), 0);
        let mut step = |count: u64| {
            for (number, is_right) in inbox.pass(count)? {
                sequence.observe(number, inbox.posted.load(SeqCst));
                corrupt += u64::from(!is_right);
            }
            anyhow::Ok(())
        };
        let grow = |max_wr| {
            let before = inbox.consumed.load(SeqCst);
            rig::await_until("traffic", || Ok(inbox.consumed.load(SeqCst) >= before + 8))?;
            inbox.srq.grow(max_wr)?;
            println!("growths 1\nwith_pending {}", u8::from(inbox.pending() != 0));
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let grower = scope.spawn(|| SIZES.into_iter().try_for_each(grow));
            while !grower.is_finished() {
                inbox.fill()?;
                step(4)?;
            }
            grower.join().ok().context("the grower panicked")?
        })?;
        inbox.fill()?;
        let room = inbox.pending();
        while inbox.pending() != 0 {
            step(inbox.pending().min(SENDS.into()))?;
        }

        let completions = inbox.posted.load(SeqCst);
        let faults = sequence.faults(completions);
        let wrong = [
            faults.lost,
            faults.repeated,
            faults.reordered,
            faults.unknown + corrupt,
        ];
        println!("completions {completions}");
        for (name, count) in ["lost", "repeated", "reordered", "corrupt"]
            .iter()
            .zip(wrong)
        {
            println!("{name} {count}");
        }
        ensure!(
            (wrong, room) == ([0; 4], 511),
            "{faults:?}, and room for {room}"
        );
    }
    Ok(())
}
