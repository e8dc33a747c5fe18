// SPDX-License-Identifier: GPL-2.0

//! Passing the adapter's events on to the objects that they name.

use crate::{
    chip::Chip,
    firmware::Firmware,
    hardware::Hardware,
    limits::Limits,
    port::changes,
    registry::Registry, //
};
use hca::event::{
    CqError,
    Eqe,
    EventType,
    FatalWarning,
    FatalWarningEqe,
    ManagementEqe,
    PortChange,
    RecoverableError,
    RecoverableErrorEqe, //
};
use kernel::{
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
    let others =
        EventType::CQ_ERROR.mask() | EventType::PORT_CHANGE.mask() | EventType::ECC_DETECTED.mask();
    let mut mask = QP_EVENTS
        .iter()
        .fold(of_srqs | others, |mask, (kind, _)| mask | kind.mask());
    if !hardware.about.caps.srq() {
        mask &= !of_srqs;
    }
    mask | C::own_events(hardware)
}

/// Logs what firmware warns of, or else that the event is unknown.
fn report(firmware: &Firmware, eqe: Eqe) {
    let warning = FatalWarningEqe::from_words(*eqe.words());
    let link = RecoverableErrorEqe::from_words(*eqe.words());
    match (eqe.kind(), warning.subtype(), link.subtype()) {
        (EventType::FATAL_WARNING, FatalWarning::OVERHEATING, _) => firmware.complain(fmt!(
            "overheating: the temperature is {} C, and the threshold {} C",
            warning.temperature(),
            warning.threshold()
        )),
        (EventType::RECOVERABLE_ERROR, _, RecoverableError::BAD_CABLE) => {
            firmware.complain(fmt!("bad cable on port {}", link.port()));
        }
        (EventType::RECOVERABLE_ERROR, _, RecoverableError::UNSUPPORTED_CABLE) => {
            firmware.complain(fmt!("unsupported cable"));
        }
        (kind, ..) => firmware.complain(fmt!("unhandled event {:?}", kind)),
    }
}

#[inline]
pub(crate) fn trace_event<C: Chip>(hardware: &Hardware<C>, kind: EventType, object: u32) {
    trace::event(hardware, || trace::Step {
        what: kind.name().unwrap_or("?"),
        object,
        detail: ("type", kind.bits().into()),
    });
}

/// The part of a CQ that its interrupt uses.
pub(crate) struct CqListener {
    pub(crate) handle: CqHandle,
    /// One more than the completion events so far. The adapter ignores an arm that lags behind.
    arm_sequence: Shared<u32>,
    /// Whether the kernel has armed the CQ since.
    armed: Shared<u32>,
}

impl CqListener {
    pub(crate) fn new(handle: CqHandle) -> Self {
        Self {
            handle,
            arm_sequence: Shared::<u32>::new(1),
            armed: Shared::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn note_armed(&self) {
        self.armed.set(1);
    }

    #[inline(always)]
    pub(crate) fn arm_sequence(&self) -> u32 {
        self.arm_sequence.get()
    }

    /// Call it with the lock of the CQ's registry held, which leaves one writer.
    #[inline(always)]
    pub(crate) fn fire(&self) {
        self.armed.set(0);
        self.arm_sequence.set(self.arm_sequence().wrapping_add(1));
        self.handle.completion_event();
    }
}

/// The objects that can have events. One that is not listed is being created or destroyed.
pub(crate) struct Listeners {
    /// One for each completion vector that there may be, so that vectors share no lock.
    pub(crate) cqs: KVec<Arc<Registry<CqListener>>>,
    pub(crate) qps: Arc<Registry<QpHandle>>,
    pub(crate) srqs: Arc<Registry<SrqHandle>>,
}

impl Listeners {
    pub(crate) fn new(limits: &Limits, vectors: u32) -> Result<Arc<Self>> {
        let mut cqs = KVec::new();
        for _ in 0..vectors {
            cqs.push(Registry::new(limits.cqs.end)?, GFP_KERNEL)?;
        }
        let listeners = Self {
            cqs,
            qps: Registry::new(limits.qps.end)?,
            srqs: Registry::new(limits.srqs.end)?,
        };
        Ok(Arc::new(listeners, GFP_KERNEL)?)
    }

    /// Raises a completion event on each kernel CQ that is armed.
    pub(crate) fn wake_armed_cqs(&self) {
        for cqs in &self.cqs {
            for cqn in cqs.numbers() {
                cqs.with(cqn, |cq| {
                    if cq.armed.get() != 0 {
                        cq.fire();
                    }
                });
            }
        }
    }

    /// Passes on any event but a completion.
    #[inline(never)]
    pub(crate) fn dispatch<C: Chip>(&self, hardware: &Hardware<C>, eqe: Eqe) {
        trace_event(hardware, eqe.kind(), eqe.object());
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
                if let Some(cq) = self.cqs.iter().find_map(|cqs| cqs.get(eqe.object())) {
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
                    if let Some(qp) = self.qps.get(hardware.limits().qp_index(eqe.object())) {
                        qp.event(event);
                    }
                }
                None => report(&hardware.firmware, eqe),
            },
        }
    }
}
