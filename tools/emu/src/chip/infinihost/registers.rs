// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The event registers and the doorbells of InfiniHost.

use hca::{
    infinihost::{self as ih, CqCommand, EqCommand},
    registers::CQ_DOORBELL,
};

use crate::{
    adapter::{check_uar, Adapter, Arm, Events},
    violation::Checked,
};

/// Where Arbel's firmware says that these registers are.
pub(super) const EQ_ARM: usize = 0x7_2000;
pub(super) const EQ_CONSUMER_INDICES: usize = 0x7_3000;
const EQS: usize = 64;

/// The shift of the word at `offset` within the 64-bit register at `register`.
fn half(register: usize, offset: usize) -> Option<u32> {
    match offset.checked_sub(register)? {
        0 => Some(32),
        4 => Some(0),
        _ => None,
    }
}

pub(super) fn read_tavor(adapter: &Adapter, offset: usize) -> Option<u32> {
    Some((adapter.device.events.causes >> half(ih::EVENT_CAUSE, offset)?) as u32)
}

pub(super) fn write_tavor(events: &mut Events, offset: usize, value: u32) -> Option<Checked> {
    events.causes &= !(u64::from(value) << half(ih::CLEAR_EVENT_CAUSE, offset)?);
    Some(Ok(()))
}

pub(super) fn write_arbel(events: &mut Events, offset: usize, value: u32) -> Option<Checked> {
    if let Some(shift) = half(EQ_ARM, offset) {
        return Some(
            (0..32)
                .filter(|bit| value & (1 << bit) != 0)
                .try_for_each(|bit| events.arm(shift + bit)),
        );
    }
    let offset = offset.checked_sub(EQ_CONSUMER_INDICES)?;
    let eqn = offset / ih::EQ_CONSUMER_INDEX_STRIDE;
    (eqn < EQS && offset % ih::EQ_CONSUMER_INDEX_STRIDE == 0)
        .then(|| events.acknowledge(eqn as u32, value))
}

/// Takes the UAR's number and both words.
type Doorbell = fn(&mut Adapter, u32, [u32; 2]) -> Checked;

pub(super) fn doorbell(mem_free: bool, offset: usize) -> Option<Doorbell> {
    Some(match (offset, mem_free) {
        (ih::SEND_DOORBELL, _) => send,
        (CQ_DOORBELL, true) => arbel_cq,
        (CQ_DOORBELL, false) => tavor_cq,
        (ih::RECEIVE_DOORBELL, false) => tavor_receive,
        (ih::EQ_DOORBELL, false) => tavor_eq,
        _ => return None,
    })
}

fn send(adapter: &mut Adapter, uar: u32, words: [u32; 2]) -> Checked {
    // Both chips have the QP's number in the same place.
    adapter.ring(
        uar,
        ih::TavorSendDoorbell::from_words(words).qpn(),
        true,
        words,
    )
}

fn arbel_cq(adapter: &mut Adapter, uar: u32, words: [u32; 2]) -> Checked {
    let arm = ih::ArbelCqDoorbell::from_words(words);
    adapter.device.arm_cq(
        uar,
        arm.cqn(),
        arm.command(),
        arm.sequence(),
        arm.consumer_index(),
    )
}

fn tavor_cq(adapter: &mut Adapter, uar: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::TavorCqDoorbell::from_words(words);
    let (device, cqn) = (&mut adapter.device, doorbell.cqn());
    match doorbell.command() {
        CqCommand::ADVANCE => device.advance_cq(uar, cqn, doorbell.parameter().saturating_add(1)),
        CqCommand::ARM_NEXT => device.arm_counted_cq(uar, cqn, Arm::Next),
        CqCommand::ARM_SOLICITED => device.arm_counted_cq(uar, cqn, Arm::Solicited),
        command => Err(violation!(
            BadDoorbell,
            "CQ command {command} is not emulated"
        )),
    }
}

fn tavor_receive(adapter: &mut Adapter, uar: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::ReceiveDoorbell::from_words(words);
    let number = doorbell.queue();
    if doorbell.size() > 0 {
        return adapter.ring(uar, number, false, words);
    }
    let device = &mut adapter.device;
    let srq = device
        .srqs
        .get_mut(number)
        .ok_or_else(|| violation!(BadDoorbell, "SRQ {number:#x} does not exist"))?;
    check_uar(number, srq.uar, uar)?;
    srq.queue.doorbell(&device.memory, words)
}

fn tavor_eq(adapter: &mut Adapter, _: u32, words: [u32; 2]) -> Checked {
    let doorbell = ih::EqDoorbell::from_words(words);
    let (device, eqn) = (&mut adapter.device, doorbell.eqn().into());
    match doorbell.command() {
        EqCommand::SET_CONSUMER_INDEX => device.events.acknowledge(eqn, doorbell.parameter()),
        EqCommand::ARM => device.events.arm(eqn),
        EqCommand::DISARM_CQ => {
            device.disarm_cq(doorbell.parameter());
            Ok(())
        }
        command => Err(violation!(
            BadDoorbell,
            "EQ command {command} is not emulated"
        )),
    }
}
