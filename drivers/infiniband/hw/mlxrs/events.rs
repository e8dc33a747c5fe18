// SPDX-License-Identifier: GPL-2.0

//! Passing the adapter's events on to the objects that they name.

use crate::{
    chip::Chip,
    hardware::Hardware,
    limits::Limits,
    port::changes,
    registry::Registry, //
};
use hca::{
    connectx::XRC_TARGET_QPN,
    event::{
        CqError,
        Eqe,
        EventType,
        ManagementEqe,
        PortChange, //
    }, //
};
use kernel::{
    interrupt::local_interrupt_disable,
    prelude::*,
    sync::Arc, //
};
use rdma::{
    cq::CqHandle,
    device::PortEvent,
    qp::{
        QpEvent,
        QpHandle, //
    },
    srq::{
        SrqEvent,
        SrqHandle, //
    }, //
};
use support::Shared;

const QP_EVENTS: [(EventType, QpEvent); 8] = [
    (EventType::PATH_MIGRATED, QpEvent::PathMigrated),
    (
        EventType::COMMUNICATION_ESTABLISHED,
        QpEvent::CommunicationEstablished,
    ),
    (EventType::SQ_DRAINED, QpEvent::SqDrained),
    (EventType::QP_FATAL, QpEvent::Fatal),
    (
        EventType::PATH_MIGRATION_FAILED,
        QpEvent::PathMigrationError,
    ),
    (EventType::QP_INVALID_REQUEST, QpEvent::RequestError),
    (EventType::QP_ACCESS_ERROR, QpEvent::AccessError),
    (EventType::LAST_WQE_REACHED, QpEvent::LastWqeReached),
];

/// The events to ask for, other than completions of CQs and commands.
pub(crate) fn asynchronous_mask<C: Chip>(hardware: &Hardware<C>) -> u64 {
    let of_srqs = EventType::SRQ_FATAL.mask()
        | EventType::SRQ_LIMIT.mask()
        | EventType::LAST_WQE_REACHED.mask();
    let others = EventType::CQ_ERROR.mask()
        | EventType::PORT_CHANGE.mask()
        | EventType::DEVICE_FATAL.mask()
        | EventType::ECC_DETECTED.mask();
    let mut mask = QP_EVENTS
        .iter()
        .fold(of_srqs | others, |mask, (kind, _)| mask | kind.mask());
    if !hardware.about.caps.srq() {
        mask &= !of_srqs;
    }
    if C::announces_changes(hardware) {
        mask |= EventType::PORT_MANAGEMENT_CHANGE.mask();
    }
    mask
}

/// The part of a CQ that its interrupt uses.
pub(crate) struct CqListener {
    pub(crate) handle: CqHandle,
    /// One more than the completion events so far. The adapter ignores an arm that lags behind.
    arm_sequence: Shared<u32>,
    /// Its value when the kernel last armed the CQ.
    armed_at: Shared<u32>,
}

impl CqListener {
    pub(crate) fn new(handle: CqHandle) -> Self {
        Self {
            handle,
            arm_sequence: Shared::<u32>::new(1),
            armed_at: Shared::<u32>::new(0),
        }
    }

    /// Notes that the CQ is being armed, and returns the sequence number for that.
    #[inline]
    pub(crate) fn arm(&self) -> u32 {
        let sequence = self.arm_sequence.get();
        self.armed_at.set(sequence);
        sequence
    }

    #[inline]
    fn fire(&self) {
        // There is one writer: the CQ's EQ under its lock, or the watchdog once that is silent.
        self.arm_sequence
            .set(self.arm_sequence.get().wrapping_add(1));
        self.handle.completion_event();
    }
}

/// The objects that can have events. One that is not listed is being created or destroyed.
pub(crate) struct Listeners {
    pub(crate) cqs: Arc<Registry<CqListener>>,
    pub(crate) qps: Arc<Registry<QpHandle>>,
    pub(crate) srqs: Arc<Registry<SrqHandle>>,
}

impl Listeners {
    pub(crate) fn new(limits: &Limits) -> Result<Arc<Self>> {
        let listeners = Self {
            cqs: Registry::new(limits.cqs.end)?,
            qps: Registry::new(limits.qps.end)?,
            srqs: Registry::new(limits.srqs.end)?,
        };
        Ok(Arc::new(listeners, GFP_KERNEL)?)
    }

    #[inline]
    pub(crate) fn completion(&self, cqn: u32) {
        if let Some(cq) = self.cqs.get(cqn) {
            cq.fire();
        }
    }

    /// Raises a completion event on each kernel CQ that is armed.
    pub(crate) fn wake_armed_cqs(&self) {
        for cq in self.cqs.iter() {
            if cq.armed_at.get() == cq.arm_sequence.get() {
                // As handlers are used to.
                let _interrupts_off = local_interrupt_disable();
                cq.fire();
            }
        }
    }

    pub(crate) fn dispatch<C: Chip>(&self, hardware: &Hardware<C>, eqe: &Eqe) {
        let srq_event = |event| {
            if let Some(srq) = self.srqs.get(eqe.object()) {
                srq.event(event);
            }
        };
        match eqe.kind() {
            EventType::COMMAND => {
                if !hardware
                    .firmware
                    .answer(eqe.token(), eqe.status(), eqe.output())
                {
                    hardware
                        .firmware
                        .complain(fmt!("no command has token {:#x}", eqe.token()));
                }
            }
            EventType::CQ_ERROR => {
                let overrun = eqe.cq_error() == CqError::OVERRUN;
                let what = if overrun {
                    "overran"
                } else {
                    "cannot be written"
                };
                hardware
                    .firmware
                    .complain(fmt!("CQ {} {}", eqe.object(), what));
                if let Some(cq) = self.cqs.get(eqe.object()) {
                    cq.handle.error_event();
                }
            }
            EventType::PORT_CHANGE => {
                let event = match eqe.port_change() {
                    PortChange::ACTIVE => PortEvent::Active,
                    _ => PortEvent::Error,
                };
                if hardware.port(eqe.port()).is_ok() {
                    hardware.device.port_event(eqe.port(), event);
                }
            }
            EventType::PORT_MANAGEMENT_CHANGE => {
                changes::announce(hardware, &ManagementEqe::from_words(*eqe.words()));
            }
            EventType::SRQ_LIMIT => srq_event(SrqEvent::LimitReached),
            EventType::SRQ_FATAL => srq_event(SrqEvent::Error),
            kind => match QP_EVENTS.iter().find(|(known, _)| *known == kind) {
                Some(&(_, event)) => {
                    if let Some(qp) = self.qps.get(eqe.object() & !XRC_TARGET_QPN) {
                        qp.event(event);
                    }
                }
                None => hardware
                    .firmware
                    .complain(fmt!("unhandled event {:?}", kind)),
            },
        }
    }
}
