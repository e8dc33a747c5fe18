// SPDX-License-Identifier: GPL-2.0

//! Passing the adapter's events on to the objects that they name.

use crate::{
    caps::Protocol,
    client::{
        CqEvents,
        LinkEvents,
        PortEvent,
        QueueEvents, //
    },
    cmd::Cmd,
    hca::Hca,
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
    sync::{
        rcu,
        Arc, //
    }, //
};
use support::{
    new_irq_lock,
    rcu::{
        Reading,
        Table, //
    },
    IrqLock,
    Volatile, //
};

const QP_EVENTS: [EventType; 8] = [
    EventType::PATH_MIGRATED,
    EventType::COMMUNICATION_ESTABLISHED,
    EventType::SQ_DRAINED,
    EventType::QP_FATAL,
    EventType::PATH_MIGRATION_FAILED,
    EventType::QP_INVALID_REQUEST,
    EventType::QP_ACCESS_ERROR,
    EventType::LAST_WQE_REACHED,
];

/// The events to ask for, other than completions of CQs and commands.
pub(crate) fn asynchronous_mask(hca: &Hca) -> u64 {
    let of_srqs = EventType::SRQ_FATAL.mask()
        | EventType::SRQ_LIMIT.mask()
        | EventType::LAST_WQE_REACHED.mask();
    let others =
        EventType::CQ_ERROR.mask() | EventType::PORT_CHANGE.mask() | EventType::ECC_DETECTED.mask();
    let mut mask = QP_EVENTS
        .iter()
        .fold(of_srqs | others, |mask, kind| mask | kind.mask());
    if !hca.caps.dev.srq() {
        mask &= !of_srqs;
    }
    mask | hca.caps.features.own_events
}

/// Logs what firmware warns of, or else that the event is unknown.
fn log_warning(cmd: &Cmd, eqe: Eqe) {
    let warning = FatalWarningEqe::from_words(*eqe.words());
    let link = RecoverableErrorEqe::from_words(*eqe.words());
    match (eqe.kind(), warning.subtype(), link.subtype()) {
        (EventType::FATAL_WARNING, FatalWarning::OVERHEATING, _) => cmd.warn_ratelimited(fmt!(
            "overheating: the temperature is {} C, and the threshold {} C",
            warning.temperature(),
            warning.threshold()
        )),
        (EventType::RECOVERABLE_ERROR, _, RecoverableError::BAD_CABLE) => {
            cmd.warn_ratelimited(fmt!("bad cable on port {}", link.port()));
        }
        (EventType::RECOVERABLE_ERROR, _, RecoverableError::UNSUPPORTED_CABLE) => {
            cmd.warn_ratelimited(fmt!("unsupported cable"));
        }
        (kind, ..) => cmd.warn_ratelimited(fmt!("unhandled event {:?}", kind)),
    }
}

#[inline]
pub(crate) fn trace(hca: &Hca, kind: EventType, object: u32) {
    trace::event(hca, || trace::Step {
        what: kind.name().unwrap_or("?"),
        object,
        detail: ("type", kind.bits().into()),
    });
}

/// The part of a CQ that its interrupt uses.
pub struct CqListener<H> {
    /// Who hears of its events.
    pub handler: H,
    /// The EQ of its completion events. One that comes by another is for an earlier CQ of that number.
    pub(crate) eqn: u8,
    arm_sequence: Volatile<u32>,
    /// Whether the kernel has armed the CQ since its last event.
    armed: Volatile<u32>,
}

impl<H: CqEvents> CqListener<H> {
    /// Creates the listener of a CQ that has had no event yet.
    pub fn new(handler: H, eqn: u8) -> Self {
        Self {
            handler,
            eqn,
            arm_sequence: Volatile::<u32>::new(1),
            armed: Volatile::default(),
        }
    }

    /// Records that the kernel is arming the CQ, for [`Listeners::wake_armed_cqs`].
    #[inline(always)]
    pub fn note_armed(&self) {
        self.armed.set(1);
    }

    /// One more than the completion events so far. The adapter ignores an arm that lags behind.
    #[inline(always)]
    pub fn arm_sequence(&self) -> u32 {
        self.arm_sequence.get()
    }

    /// Delivers a completion event. While the adapter runs, only the CQ's own EQ does.
    #[inline(always)]
    pub(crate) fn fire(&self) {
        self.armed.set(0);
        self.arm_sequence.set(self.arm_sequence().wrapping_add(1));
        self.handler.completion();
    }
}

/// The listener of an Ethernet queue's CQ.
pub type EthernetCqListener = CqListener<KBox<dyn CqEvents>>;

/// The objects of Ethernet ports that can have events.
///
/// Their CQs are listed apart and looked for second, so that they cost other CQs nothing.
pub struct EthernetListeners {
    pub(crate) cqs: KVec<Arc<Registry<EthernetCqListener>>>,
    /// By the numbers of the ports.
    pub(crate) links: Arc<Registry<dyn LinkEvents>>,
}

fn registries<T>(count: u32, vectors: u32) -> Result<KVec<Arc<Registry<T>>>> {
    let mut all = KVec::new();
    for _ in 0..vectors {
        all.push(Registry::new(count)?, GFP_KERNEL)?;
    }
    Ok(all)
}

/// The objects that can have events. One that is not listed is being created or destroyed.
#[pin_data]
pub struct Listeners<H> {
    /// The most completion vectors that there may be.
    pub(crate) vectors: u32,
    /// The CQs.
    pub cqs: Arc<Table<CqListener<H>>>,
    /// The QPs, by their index in the QP table.
    pub qps: Arc<Registry<dyn QueueEvents>>,
    /// The SRQs.
    pub srqs: Arc<Registry<dyn QueueEvents>>,
    /// Those of Ethernet ports, if there are any.
    pub ethernet: Option<Arc<EthernetListeners>>,
    /// Completion handlers expect interrupts to be off, even when no interrupt calls them.
    #[pin]
    waking: IrqLock<()>,
}

impl<H: CqEvents> Listeners<H> {
    /// Creates empty lists, for up to `vectors` completion vectors.
    pub fn new(hca: &Hca, vectors: u32) -> Result<Arc<Self>> {
        let (caps, limits) = (&hca.caps, hca.limits());
        let ethernet = || -> Result<_> {
            let listeners = EthernetListeners {
                cqs: registries(limits.cqs.end, vectors)?,
                links: Registry::new(u32::from(caps.dev.ports()) + 1)?,
            };
            Ok(Arc::new(listeners, GFP_KERNEL)?)
        };
        let listeners = try_pin_init!(Self {
            vectors,
            cqs: Table::new(hca.function(), limits.cqs.end)?,
            ethernet: caps.runs(Protocol::Ethernet).then(ethernet).transpose()?,
            qps: Registry::new(limits.qps.end)?,
            srqs: Registry::new(limits.srqs.end)?,
            waking <- new_irq_lock!(()),
        });
        Arc::pin_init(listeners, GFP_KERNEL)
    }

    /// Raises a completion event on each kernel CQ that is armed, in place of a stopped adapter.
    pub fn wake_armed_cqs(&self) {
        for cqn in self.cqs.numbers() {
            let guard = rcu::read_lock();
            let cq = self.cqs.get(cqn, (&guard).into());
            if let Some(cq) = cq.filter(|cq| cq.armed.get() != 0) {
                self.waking.with(|()| cq.fire());
            }
        }
    }

    /// Delivers the completion event of a CQ on `vector` that is not in [`Self::cqs`].
    #[inline(never)]
    pub(crate) fn fire_ethernet(&self, vector: usize, cqn: u32) {
        if let Some(cqs) = self.ethernet.as_ref().and_then(|all| all.cqs.get(vector)) {
            cqs.with(cqn, |cq| cq.fire());
        }
    }

    /// Passes on any event but a completion.
    #[inline(never)]
    pub(crate) fn dispatch(&self, hca: &Hca, eqe: Eqe, reading: Reading<'_>) {
        let (cmd, kind, object) = (&*hca.cmd, eqe.kind(), eqe.object());
        trace(hca, kind, object);
        let tell =
            |queue: Option<Arc<dyn QueueEvents>>| queue.map_or((), |queue| queue.event(kind));
        match kind {
            EventType::COMMAND => {
                if !cmd.answer(eqe.token(), eqe.status(), eqe.output()) {
                    cmd.warn_ratelimited(fmt!("no command has token {:#x}", eqe.token()));
                }
            }
            EventType::CQ_ERROR => {
                let overrun = eqe.cq_error() == CqError::OVERRUN;
                let what = if overrun {
                    "overran"
                } else {
                    "cannot be written"
                };
                cmd.warn_ratelimited(fmt!("CQ {} {}", object, what));
                if let Some(cq) = self.cqs.get(object, reading) {
                    cq.handler.error();
                }
                for cqs in self.ethernet.iter().flat_map(|all| &all.cqs) {
                    cqs.with(object, |cq| cq.handler.error());
                }
            }
            EventType::PORT_CHANGE => {
                let event = match eqe.port_change() {
                    PortChange::ACTIVE => PortEvent::Active,
                    _ => PortEvent::Down,
                };
                if let Ok(port) = hca.any_port(eqe.port()) {
                    port.is_active.set((event == PortEvent::Active).into());
                }
                if hca.port(eqe.port()).is_ok() {
                    cmd.client.port(eqe.port(), event);
                } else if let Some(ethernet) = &self.ethernet {
                    ethernet
                        .links
                        .with(eqe.port().into(), |link| link.link_changed());
                }
            }
            EventType::PORT_MANAGEMENT_CHANGE => {
                changes::announce(hca, &ManagementEqe::from_words(*eqe.words()))
            }
            EventType::SRQ_LIMIT | EventType::SRQ_FATAL => tell(self.srqs.get(object)),
            _ if QP_EVENTS.contains(&kind) => tell(self.qps.get(hca.limits().qp_index(object))),
            _ => log_warning(cmd, eqe),
        }
    }
}
