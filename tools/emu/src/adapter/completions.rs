// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer's side of completion queues: writing, notifying, overrunning and resizing.

use std::time::Duration;

use hca::{
    command::Status,
    connectx::{self, CqContext, Diagnostics, COUNTER_MASK},
    event::{CqError, Eqe, EventType},
    wqe::{SendOpcode, Syndrome},
};

use super::{check_uar, Device, Fault, Memory, Record, Slots};
use crate::{
    chip::Family,
    firmware::Refusal,
    injection::{Effect, Injector, Occasion},
    subnet::Extra,
    transport::IpReport,
    violation::Checked,
};

/// Near the end of any table, which drivers fill from its start.
const STRAY_QPN: u32 = 0xff_fffe;

/// A message that a receive request took.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) is_write: bool,
    pub(crate) extra: Extra,
    pub(crate) length: u32,
    /// Of a datagram. On an XRC target it is the number of the SRQ.
    pub(crate) source_qpn: u32,
    pub(crate) slid: u16,
    pub(crate) service_level: u8,
    pub(crate) path_bits: u8,
    pub(crate) has_grh: bool,
    pub(crate) pkey_index: u8,
    pub(crate) solicited: bool,
    pub(crate) ip: IpReport,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Sent {
        opcode: SendOpcode,
        length: u32,
    },
    Received(Arrival),
    /// On Tavor it stands for a chain of requests that crosses `doorbells` more doorbells.
    Failed {
        is_send: bool,
        syndrome: Syndrome,
        doorbells: u16,
        srqn: u32,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) qpn: u32,
    /// How the chip names the request.
    pub(crate) wqe: u32,
    pub(crate) outcome: Outcome,
}

/// Where software says how far it has polled.
#[derive(Clone, Copy)]
pub(crate) enum Consumer {
    Record(Record),
    /// Tavor: the sum of its doorbells.
    Counted(u32),
}

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arm {
    None,
    Solicited,
    Next,
}

/// An event waits until it stands for `count` entries, but no longer than `period`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moderation {
    count: u32,
    period: Duration,
}

impl From<CqContext> for Moderation {
    fn from(context: CqContext) -> Self {
        Self {
            count: context.moderation_count().into(),
            period: Duration::from_micros(context.moderation_period().into()),
        }
    }
}

pub(crate) struct Cq {
    pub(crate) slots: Slots,
    pub(crate) eqn: u32,
    pub(crate) uar: u32,
    pub(crate) timestamps: bool,
    pub(crate) moderation: Moderation,
    /// Entries whose event moderation is holding back.
    held: u32,
    consumer: Consumer,
    producer: u32,
    /// Entries written since the last one that was solicited or failed.
    since_solicited: u32,
    arm: Arm,
    events_raised: u32,
    /// Tavor: software has not acknowledged the last event.
    awaits_disarm: bool,
    failed: bool,
}

impl Cq {
    pub(crate) fn new(slots: Slots, eqn: u32, uar: u32, consumer: Consumer) -> Self {
        Self {
            slots,
            eqn,
            uar,
            consumer,
            timestamps: false,
            moderation: Moderation::default(),
            held: 0,
            producer: 0,
            since_solicited: u32::MAX,
            arm: Arm::None,
            events_raised: 0,
            awaits_disarm: false,
            failed: false,
        }
    }

    fn pending_after(&self, consumer: u32) -> u32 {
        self.producer.wrapping_sub(consumer) & COUNTER_MASK
    }

    fn pending(&self, memory: &Memory) -> Checked<u32> {
        let consumer = match self.consumer {
            Consumer::Record(record) => memory.record(record)?,
            Consumer::Counted(counter) => counter,
        };
        let pending = self.pending_after(consumer);
        require!(
            pending <= self.slots.count(),
            BadDoorbell,
            "a CQ of {} slots has produced {:#x} entries, and {consumer:#x} are consumed",
            self.slots.count(),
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

    /// Moves to a new ring. The pending entries stay where they are, for software to carry over.
    pub(crate) fn resize(
        &mut self,
        memory: &Memory,
        new: Slots,
        injector: &mut Injector,
    ) -> Result<(), Refusal> {
        if self.failed {
            return Err(Status::BAD_RES_STATE.into());
        }
        let pending = self.pending(memory)?;
        if pending >= new.count().min(self.slots.count()) {
            return Err(Status::BAD_SIZE.into());
        }

        match memory.family {
            Family::ConnectX => {
                let claimed = self.slots.claim(memory, self.producer);
                let (entry, owner) = claimed.map_err(|fault| fault.blame(&self.slots.ring))?;
                new.adopt(memory, self.producer.wrapping_add(1))?;
                // No source says what else a marker holds, so nothing else in it is usable.
                let marker = connectx::Cqe::from_words([u32::MAX; 8]);
                if injector.strike(Occasion::Marker).is_none() {
                    entry.store(
                        &marker
                            .with_opcode(connectx::CqeOpcode::RESIZE)
                            .with_owner(owner),
                    );
                }
                self.count_entry(false);
            }
            Family::Tavor => {
                new.adopt(memory, 0)?;
                self.producer %= self.slots.count();
                self.consumer = Consumer::Counted(self.producer.wrapping_sub(pending));
            }
            Family::Arbel => new.adopt(memory, 0)?,
        }
        self.slots = new;
        Ok(())
    }
}

impl Device {
    /// Writes a completion, and says whether the CQ took it.
    pub(crate) fn complete(&mut self, cqn: u32, completion: Completion) -> bool {
        match self.write_completion(cqn, completion) {
            Ok(written) => written,
            Err(fault) => {
                self.note(fault);
                self.fail_cq(cqn, CqError::ACCESS_VIOLATION);
                false
            }
        }
    }

    fn write_completion(&mut self, cqn: u32, completion: Completion) -> Result<bool, Fault> {
        let clock = self.clock();
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return Err(
                violation!(ObjectState, "QP {:#x} outlived CQ {cqn:#x}", completion.qpn).into(),
            );
        };
        if cq.failed {
            return Ok(false);
        }
        // InfiniHost keeps one slot empty.
        let capacity = cq.slots.count() - u32::from(self.memory.family != Family::ConnectX);
        if cq.pending(&self.memory)? >= capacity {
            self.errors.count(0, Diagnostics::FIELD.num_cqovf);
            self.fail_cq(cqn, CqError::OVERRUN);
            return Ok(false);
        }

        let (entry, owner) = cq.slots.claim(&self.memory, cq.producer)?;
        let completion = match self.injector.strike(Occasion::Completion) {
            Some(Effect::StrayQp) => Completion {
                qpn: STRAY_QPN,
                ..completion
            },
            Some(_) => Completion {
                wqe: u32::MAX,
                ..completion
            },
            None => completion,
        };
        self.front_end
            .write_cqe(&entry, &completion, clock.filter(|_| cq.timestamps), owner);
        let solicited = match completion.outcome {
            Outcome::Sent { .. } => false,
            Outcome::Received(arrival) => arrival.solicited,
            Outcome::Failed { .. } => true,
        };
        cq.count_entry(solicited);
        let fresh = cq.held + 1;
        self.notify_if_due(cqn, fresh);
        Ok(true)
    }

    fn fail_cq(&mut self, cqn: u32, error: CqError) {
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.failed = true;
            log::info!("hca{}: CQ {cqn:#x} failed: {error}", self.index);
            self.raise(
                Eqe::zeroed()
                    .with_kind(EventType::CQ_ERROR)
                    .with_object(cqn)
                    .with_cq_error(error),
            );
        }
    }

    /// Raises a completion event if the CQ is armed for one of its last `fresh` entries.
    fn notify_if_due(&mut self, cqn: u32, fresh: u32) {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return;
        };
        let due = match cq.arm {
            Arm::None => false,
            Arm::Solicited => cq.since_solicited < fresh,
            Arm::Next => fresh > 0,
        };
        if !due {
            return;
        }
        if fresh >= cq.moderation.count || cq.moderation.period.is_zero() {
            return self.notify(cqn);
        }
        if cq.held == 0 {
            self.held_events.set(cqn, self.now + cq.moderation.period);
        }
        cq.held = cq.held.max(fresh);
    }

    fn notify(&mut self, cqn: u32) {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return;
        };
        if std::mem::take(&mut cq.held) > 0 {
            self.held_events.cancel(cqn);
        }
        cq.arm = Arm::None;
        cq.events_raised = cq.events_raised.wrapping_add(1);
        cq.awaits_disarm = true;
        let event = Eqe::zeroed()
            .with_kind(EventType::COMPLETION)
            .with_object(cqn);
        let result = self.events.post(&self.memory, cq.eqn, event);
        self.violations.check(result);
    }

    /// Raises the events whose moderation period is over.
    pub(crate) fn release_held_events(&mut self) {
        while let Some(cqn) = self.held_events.pop_due(self.now) {
            self.notify(cqn);
        }
    }

    fn cq_for_doorbell(&mut self, uar: u32, cqn: u32) -> Checked<&mut Cq> {
        let cq = self
            .cqs
            .get_mut(cqn)
            .ok_or_else(|| violation!(BadDoorbell, "CQ {cqn:#x} does not exist"))?;
        check_uar(cqn, cq.uar, uar)?;
        Ok(cq)
    }

    /// Arms a CQ on Arbel or ConnectX.
    ///
    /// A request is stale, and ignored, if software made it before it saw the last event.
    pub(crate) fn arm_cq(
        &mut self,
        uar: u32,
        cqn: u32,
        command: connectx::ArmCommand,
        sequence: u8,
        consumer: u32,
    ) -> Checked {
        let arm = match command {
            connectx::ArmCommand::SOLICITED => Arm::Solicited,
            connectx::ArmCommand::NEXT => Arm::Next,
            _ => return Err(violation!(BadDoorbell, "CQ command {command}")),
        };
        let cq = self.cq_for_doorbell(uar, cqn)?;
        if u32::from(sequence) == cq.events_raised.wrapping_add(1) % 4 {
            cq.arm = cq.arm.max(arm);
            let pending = cq.pending_after(consumer);
            self.notify_if_due(cqn, pending);
        }
        Ok(())
    }

    /// Arms a CQ on Tavor, unless software has yet to see the last event.
    pub(crate) fn arm_counted_cq(&mut self, uar: u32, cqn: u32, arm: Arm) -> Checked {
        let cq = self.cq_for_doorbell(uar, cqn)?;
        if let (Consumer::Counted(consumer), false) = (cq.consumer, cq.awaits_disarm) {
            cq.arm = cq.arm.max(arm);
            let pending = cq.pending_after(consumer);
            self.notify_if_due(cqn, pending);
        }
        Ok(())
    }

    /// Tavor: software has seen the last event of a CQ, which may be gone by now.
    pub(crate) fn disarm_cq(&mut self, cqn: u32) {
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.awaits_disarm = false;
        }
    }

    /// Tavor: software has consumed `count` more entries.
    pub(crate) fn advance_cq(&mut self, uar: u32, cqn: u32, count: u32) -> Checked {
        let cq = self.cq_for_doorbell(uar, cqn)?;
        if let Consumer::Counted(consumer) = cq.consumer {
            let pending = cq.pending_after(consumer);
            require!(
                count <= pending,
                BadDoorbell,
                "CQ {cqn:#x} holds {pending} entries, not {count}"
            );
            cq.consumer = Consumer::Counted(consumer.wrapping_add(count));
        }
        Ok(())
    }
}
