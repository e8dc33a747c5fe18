// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doorbell records of Arbel and ConnectX, and the arming of a CQ that has them.

use std::sync::atomic::{fence, Ordering};

use hca::connectx::ArmCommand;
use hca::infinihost::{self, RecordKind};

use crate::completion;
use crate::device::Device;
use crate::memory::{Direction, Memory};
use crate::queue::{Arm, Consumer};
use crate::violation::Checked;

/// A counter that software keeps in host memory. Violations show its variants and fields.
#[derive(Clone, Copy, Debug)]
pub(super) enum DoorbellRecord {
    /// ConnectX's record is a bare counter at a bus address.
    Bus(u64),
    /// Arbel's record lies in ICM, and is tagged with its kind and its queue's number.
    Tagged {
        address: u64,
        kind: RecordKind,
        queue: u32,
    },
}

impl DoorbellRecord {
    pub(super) fn read(self, memory: &Memory) -> Checked<u32> {
        let record = match self {
            Self::Bus(address) => memory.bus.buffer(address, 4, Direction::Read)?,
            Self::Tagged {
                address,
                kind,
                queue,
            } => {
                let record =
                    memory.icm_buffer(address, infinihost::Record::SIZE, Direction::Read)?;
                let tag: infinihost::Record = record.load();
                require!(
                    (tag.kind(), tag.queue()) == (kind, queue),
                    BadDoorbell,
                    "the {kind} record of queue {queue:#x} holds {tag:x?}"
                );
                record
            }
        };
        // The counter is read in one access of its own, so that the guest's store is seen whole.
        let mut counter = [0; 4];
        record.read(0, &mut counter);
        fence(Ordering::Acquire);
        Ok(u32::from_be_bytes(counter))
    }

    /// Makes the record a CQ's consumer index.
    pub(super) fn into_consumer(self) -> Consumer {
        Consumer::Record(Box::new(move |memory| self.read(memory)))
    }
}

/// Takes the doorbell that arms a CQ, which has the same fields on both chips.
pub(super) fn arm_cq(
    device: &mut Device,
    uar: u32,
    cqn: u32,
    command: ArmCommand,
    sequence: u8,
    consumer: u32,
) -> Checked {
    let arm = match command {
        ArmCommand::SOLICITED => Arm::Solicited,
        ArmCommand::NEXT => Arm::Next,
        _ => return Err(violation!(BadDoorbell, "CQ command {command}")),
    };
    completion::arm(device, uar, cqn, |cq| {
        cq.arm_in_sequence(arm, sequence, consumer)
    })
}
