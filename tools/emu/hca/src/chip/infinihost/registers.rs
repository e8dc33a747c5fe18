// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost's event registers and doorbells.

use hca::infinihost::{self as ih, CqCommand, EqCommand};
use hca::registers::CQ_DOORBELL;

use super::caps::LOG_UAR_AREA_MIB;
use super::ddr::DDR_SIZE;
use crate::chip::doorbell_record::arm_cq;
use crate::chip::hal::{RegisterHal, ERROR_CODE};
use crate::completion::{self, cq_for_doorbell};
use crate::config::{Config, Quirk};
use crate::device::Device;
use crate::firmware::Hca;
use crate::queue::{check_uar, Arm};
use crate::violation::Checked;

/// Where Arbel's firmware says that these registers are.
pub(super) const EQ_ARM: usize = 0x7_2000;
pub(super) const EQ_CONSUMER_INDICES: usize = 0x7_3000;
const EQS: usize = 64;

pub(super) struct Registers {
    pub(super) mem_free: bool,
}

impl RegisterHal for Registers {
    fn msix_vectors(&self) -> usize {
        32
    }

    fn bar_sizes(&self, config: &Config) -> [u64; 2] {
        [
            1 << (20 + LOG_UAR_AREA_MIB),
            if self.mem_free || config.hidden_ddr || config.has_quirk(Quirk::DdrWithoutBar) {
                0
            } else {
                DDR_SIZE
            },
        ]
    }

    fn is_ddr_bar(&self, bar: u8) -> bool {
        bar == ih::DDR_BAR
    }

    fn hcr_toggles(&self) -> bool {
        false
    }

    fn reset_disables_bars(&self) -> bool {
        true
    }

    fn error_word(&self, halted: bool, offset: usize) -> u32 {
        // The first word holds the kind of error, and 0 stands for an internal one.
        if halted && offset > 0 {
            ERROR_CODE
        } else {
            0
        }
    }

    fn read(&self, hca: &mut Hca, offset: usize) -> Option<u32> {
        let shift = half(ih::EVENT_CAUSE, offset).filter(|_| !self.mem_free)?;
        Some((hca.device.queues.eqs.causes >> shift) as u32)
    }

    fn write(&self, hca: &mut Hca, offset: usize, value: u32) -> Option<Checked> {
        if self.mem_free {
            return write_arbel(&mut hca.device, offset, value);
        }
        let shift = half(ih::CLEAR_EVENT_CAUSE, offset)?;
        hca.device.queues.eqs.causes &= !(u64::from(value) << shift);
        Some(Ok(()))
    }

    fn write_doorbell(
        &self,
        hca: &mut Hca,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked> {
        let doorbell = doorbell(self.mem_free, offset & !4)?;
        Some(if offset & 4 == 0 {
            Ok(())
        } else {
            doorbell(hca, page, words)
        })
    }
}

/// The shift of the word at `offset` within the 64-bit register at `register`.
fn half(register: usize, offset: usize) -> Option<u32> {
    match offset.checked_sub(register)? {
        0 => Some(32),
        4 => Some(0),
        _ => None,
    }
}

fn write_arbel(device: &mut Device, offset: usize, value: u32) -> Option<Checked> {
    if let Some(shift) = half(EQ_ARM, offset) {
        return Some(
            (0..32)
                .filter(|bit| value & (1 << bit) != 0)
                .try_for_each(|bit| device.arm_eq(shift + bit)),
        );
    }
    let offset = offset.checked_sub(EQ_CONSUMER_INDICES)?;
    let eqn = offset / ih::EQ_CONSUMER_INDEX_STRIDE;
    (eqn < EQS && offset % ih::EQ_CONSUMER_INDEX_STRIDE == 0)
        .then(|| device.queues.eqs.set_consumer_index(eqn as u32, value))
}

/// The handler of a doorbell, which takes the UAR's number and both words.
type Doorbell = fn(&mut Hca, u32, [u32; 2]) -> Checked;

fn doorbell(mem_free: bool, offset: usize) -> Option<Doorbell> {
    Some(match (offset, mem_free) {
        (ih::SEND_DOORBELL, _) => send,
        (CQ_DOORBELL, true) => arbel_cq,
        (CQ_DOORBELL, false) => tavor_cq,
        (ih::RECEIVE_DOORBELL, false) => tavor_receive,
        (ih::EQ_DOORBELL, false) => tavor_eq,
        _ => return None,
    })
}

fn send(hca: &mut Hca, uar: u32, words: [u32; 2]) -> Checked {
    // Both chips have the QPN in the same place.
    hca.ring(
        uar,
        ih::TavorSendDoorbell::from_words(words).qpn(),
        true,
        words,
    )
}

fn arbel_cq(hca: &mut Hca, uar: u32, words: [u32; 2]) -> Checked {
    let arm = ih::ArbelCqDoorbell::from_words(words);
    arm_cq(
        &mut hca.device,
        uar,
        arm.cqn(),
        arm.command(),
        arm.sequence(),
        arm.consumer_index(),
    )
}

fn tavor_cq(hca: &mut Hca, uar: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::TavorCqDoorbell::from_words(words);
    let (device, cqn) = (&mut hca.device, doorbell.cqn());
    match doorbell.command() {
        CqCommand::ADVANCE => {
            cq_for_doorbell(device, uar, cqn)?.advance(cqn, doorbell.parameter().saturating_add(1))
        }
        CqCommand::ARM_NEXT => completion::arm(device, uar, cqn, |cq| cq.arm_counted(Arm::Next)),
        CqCommand::ARM_SOLICITED => {
            completion::arm(device, uar, cqn, |cq| cq.arm_counted(Arm::Solicited))
        }
        command => Err(violation!(
            BadDoorbell,
            "CQ command {command} is not emulated"
        )),
    }
}

fn tavor_receive(hca: &mut Hca, uar: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::ReceiveDoorbell::from_words(words);
    let number = doorbell.queue();
    if doorbell.size() > 0 {
        return hca.ring(uar, number, false, words);
    }
    let device = &mut hca.device;
    let srq = device
        .queues
        .srqs
        .get_mut(number)
        .ok_or_else(|| violation!(BadDoorbell, "SRQ {number:#x} does not exist"))?;
    check_uar(number, srq.uar, uar)?;
    srq.queue.doorbell(&device.memory, words)
}

fn tavor_eq(hca: &mut Hca, _: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::EqDoorbell::from_words(words);
    let (device, eqn) = (&mut hca.device, doorbell.eqn().into());
    match doorbell.command() {
        EqCommand::SET_CONSUMER_INDEX => device
            .queues
            .eqs
            .set_consumer_index(eqn, doorbell.parameter()),
        EqCommand::ARM => device.arm_eq(eqn),
        EqCommand::DISARM_CQ => {
            // The CQ may have been destroyed since its event.
            if let Some(cq) = device.queues.cqs.get_mut(doorbell.parameter()) {
                cq.disarm();
            }
            Ok(())
        }
        command => Err(violation!(
            BadDoorbell,
            "EQ command {command} is not emulated"
        )),
    }
}
