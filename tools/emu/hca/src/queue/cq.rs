// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer's side of a CQ: its indices, its arm state and its moderation.

use std::time::Duration;

use wire::Buffer;

use super::cqe::{Completion, Outcome};
use super::entry_ring::{EntryRing, Ownership};
use crate::memory::{AccessError, Memory};
use crate::violation::Checked;

/// A consumer index has 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;
/// While its port is stopped, mlx4_en answers each event by arming the CQ again, and consumes
/// nothing. A real CPU gets time between those events. An emulated one needs this much.
const REPEAT_DELAY: Duration = Duration::from_millis(5);

/// Stores a CQE in the chip's format, given its slot, any timestamp and its owner bit.
type WriteCqe = fn(&Buffer, &Completion, Option<u64>, bool);

type ReadDoorbellRecord = Box<dyn Fn(&Memory) -> Checked<u32> + Send>;

/// Where software says how far it has polled.
pub(crate) enum Consumer {
    /// Software keeps the index in a doorbell record.
    Record(ReadDoorbellRecord),
    /// Software rings doorbells that each add to this index.
    Counted(u32),
}

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arm {
    None,
    Solicited,
    Next,
}

/// An event waits until it stands for `count` CQEs, but no longer than `period`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moderation {
    pub(crate) count: u32,
    pub(crate) period: Duration,
}

/// What new CQEs call for.
pub(crate) enum Notification {
    None,
    Now,
    /// The event is held back from now on, for at most this long.
    After(Duration),
}

pub(crate) struct Cq {
    pub(crate) entries: EntryRing,
    pub(crate) eqn: u32,
    pub(crate) uar: u32,
    pub(crate) timestamps: bool,
    pub(crate) moderation: Moderation,
    /// Whether an Ethernet QP has been given this CQ.
    pub(crate) is_ethernet: bool,
    /// Whether the CQ has overrun or lost its ring. It then takes no more CQEs.
    pub(crate) failed: bool,
    write_cqe: WriteCqe,
    /// The CQEs whose event moderation is holding back.
    held: u32,
    consumer: Consumer,
    producer: u32,
    /// The CQEs written since the last one that was solicited or an error.
    since_solicited: u32,
    arm: Arm,
    /// The consumer index in the last arm doorbell that counted.
    armed_at: Option<u32>,
    /// Whether an event for CQEs that software has left unconsumed is being held back.
    repeats: bool,
    events_raised: u32,
    /// Whether the last event still awaits its disarm doorbell, on a chip that has one.
    awaits_disarm: bool,
}

impl Cq {
    pub(crate) fn new(
        entries: EntryRing,
        eqn: u32,
        uar: u32,
        consumer: Consumer,
        write_cqe: WriteCqe,
    ) -> Self {
        Self {
            entries,
            eqn,
            uar,
            timestamps: false,
            moderation: Moderation::default(),
            is_ethernet: false,
            failed: false,
            write_cqe,
            held: 0,
            consumer,
            producer: 0,
            since_solicited: u32::MAX,
            arm: Arm::None,
            armed_at: None,
            repeats: false,
            events_raised: 0,
            awaits_disarm: false,
        }
    }

    fn pending_after(&self, consumer: u32) -> u32 {
        self.producer.wrapping_sub(consumer) & INDEX_MASK
    }

    /// The CQEs that software has yet to consume.
    pub(crate) fn pending(&self, memory: &Memory) -> Checked<u32> {
        let consumer = match &self.consumer {
            Consumer::Record(read) => read(memory)?,
            Consumer::Counted(index) => *index,
        };
        let pending = self.pending_after(consumer);
        require!(
            pending <= self.entries.count(),
            BadDoorbell,
            "a CQ of {} slots has produced {:#x} entries, and {consumer:#x} are consumed",
            self.entries.count(),
            self.producer
        );
        Ok(pending)
    }

    fn count_entry(&mut self, solicited: bool) {
        self.producer = self.producer.wrapping_add(1);
        self.since_solicited = if solicited {
            0
        } else {
            self.since_solicited.saturating_add(1)
        };
    }

    pub(crate) fn is_full(&self, memory: &Memory) -> Checked<bool> {
        // A ring whose slots are handed back keeps one of them empty.
        let spare = u32::from(self.entries.ownership == Ownership::HandedBack);
        Ok(self.pending(memory)? >= self.entries.count() - spare)
    }

    /// Writes a CQE, and returns the number of CQEs that an event would now stand for.
    /// `completion` is called only if the CQE's slot can be written.
    pub(crate) fn push(
        &mut self,
        memory: &Memory,
        timestamp: Option<u64>,
        completion: impl FnOnce() -> Completion,
    ) -> Result<u32, AccessError> {
        let (entry, owner) = self.entries.claim(memory, self.producer)?;
        let (completion, timestamp) = (completion(), timestamp.filter(|_| self.timestamps));
        (self.write_cqe)(&entry, &completion, timestamp, owner);
        self.count_entry(match completion.outcome {
            Outcome::Sent { .. } | Outcome::Frame(_) => false,
            Outcome::Received(info) => info.solicited,
            Outcome::Failed { .. } => true,
        });
        Ok(self.held + 1)
    }

    /// Like [`Self::notification`], for the `pending` CQEs that an arm doorbell has found.
    pub(crate) fn notification_on_arming(&mut self, pending: u32) -> Notification {
        let consumer = self.producer.wrapping_sub(pending) & INDEX_MASK;
        let has_consumed = self.armed_at.replace(consumer) != Some(consumer);
        if has_consumed || pending == 0 || !self.is_ethernet || self.arm != Arm::Next {
            return self.notification(pending);
        }
        self.repeats = true;
        Notification::After(REPEAT_DELAY)
    }

    /// Decides whether the last `fresh` CQEs raise an event, given the arm state and moderation.
    pub(crate) fn notification(&mut self, fresh: u32) -> Notification {
        let due = match self.arm {
            Arm::None => false,
            Arm::Solicited => self.since_solicited < fresh,
            Arm::Next => fresh > 0,
        };
        if !due {
            return Notification::None;
        }
        if fresh >= self.moderation.count || self.moderation.period.is_zero() {
            return Notification::Now;
        }
        let held_before = self.held;
        self.held = held_before.max(fresh);
        match held_before {
            0 => Notification::After(self.moderation.period),
            _ => Notification::None,
        }
    }

    /// Counts a completion event, which disarms the CQ. Says whether it had been held back.
    pub(crate) fn count_event(&mut self) -> bool {
        self.arm = Arm::None;
        self.events_raised = self.events_raised.wrapping_add(1);
        self.awaits_disarm = true;
        (std::mem::take(&mut self.held) > 0) | std::mem::take(&mut self.repeats)
    }

    /// Arms the CQ, and returns the number of CQEs beyond `consumer`.
    ///
    /// The doorbell is ignored if its sequence number shows that it predates the last event.
    pub(crate) fn arm_in_sequence(&mut self, arm: Arm, sequence: u8, consumer: u32) -> Option<u32> {
        (u32::from(sequence) == self.events_raised.wrapping_add(1) % 4).then(|| {
            self.arm = self.arm.max(arm);
            self.pending_after(consumer)
        })
    }

    /// Arms a CQ whose consumer index is counted, and returns the number of pending CQEs.
    ///
    /// The doorbell is ignored while the last event awaits [`Self::disarm`].
    pub(crate) fn arm_counted(&mut self, arm: Arm) -> Option<u32> {
        match self.consumer {
            Consumer::Counted(consumer) if !self.awaits_disarm => {
                self.arm = self.arm.max(arm);
                Some(self.pending_after(consumer))
            }
            _ => None,
        }
    }

    /// Notes that software has seen the last event.
    pub(crate) fn disarm(&mut self) {
        self.awaits_disarm = false;
    }

    /// Adds `count` to a counted consumer index.
    pub(crate) fn advance(&mut self, cqn: u32, count: u32) -> Checked {
        if let Consumer::Counted(consumer) = self.consumer {
            let pending = self.pending_after(consumer);
            require!(
                count <= pending,
                BadDoorbell,
                "CQ {cqn:#x} holds {pending} entries, not {count}"
            );
            self.consumer = Consumer::Counted(consumer.wrapping_add(count));
        }
        Ok(())
    }

    /// Moves to a new ring after one more slot of the old one, which is for the resize marker.
    /// Returns that slot and its owner bit.
    pub(crate) fn resize_after_marker(
        &mut self,
        memory: &Memory,
        new: EntryRing,
    ) -> Checked<(Buffer, bool)> {
        let marker = self.entries.claim(memory, self.producer);
        let marker = marker.map_err(|error| self.entries.ring.blame(error))?;
        new.adopt(memory, self.producer.wrapping_add(1))?;
        self.count_entry(false);
        self.entries = new;
        Ok(marker)
    }

    /// Moves to a new ring at once. The `pending` CQEs stay in the old one, for software to copy.
    pub(crate) fn resize(&mut self, memory: &Memory, new: EntryRing, pending: u32) -> Checked {
        new.adopt(memory, 0)?;
        // With counted doorbells the adapter knows only slot numbers, and no count of laps.
        if let Consumer::Counted(consumer) = &mut self.consumer {
            self.producer %= self.entries.count();
            *consumer = self.producer.wrapping_sub(pending);
        }
        self.entries = new;
        Ok(())
    }
}
