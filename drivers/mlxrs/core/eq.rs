// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that announce their entries.

use crate::{
    address::RingAddress,
    client::CqEvents,
    cmd::{
        Command,
        EventMode,
        MAX_COMMANDS, //
    },
    events::{
        self,
        CqListener,
        Listeners, //
    },
    hca::Hca,
    rings::{
        self,
        EntryRing, //
    },
    undo::Undo, //
};
use hca::{
    command::{
        input_modifier,
        Opcode, //
    },
    event::{
        Eqe,
        EventType, //
    }, //
};
use kernel::{
    fmt::Arguments,
    irq::IrqReturn,
    pci::IrqType,
    prelude::*,
    str::CString,
    sync::Arc, //
};
use queue::{
    cqe::{
        self,
        Entries,
        ENTRY_SIZE, //
    },
    layout::log2,
    memory::Ring, //
};
use ring::{
    Consumer,
    Slots, //
};
use support::{
    barrier::dma_release,
    cold_path,
    irq,
    rcu::{
        Reading,
        Table, //
    }, //
};

/// The EQEs that are read before the adapter is told, and so the room that an EQ has to spare.
const ACKNOWLEDGE_INTERVAL: u32 = 128;

/// How many asynchronous events may be waiting.
const ASYNC_EVENTS: u32 = 256;

/// How a chip's EQs work. It is dispatched statically, because it lies on the data path.
pub trait EqHal: Sized + Send + Sync + 'static {
    /// Who owns the slots of an EQ.
    type Protocol: ring::Protocol;

    /// Whether command completions have an EQ of their own.
    const SEPARATE_COMMAND_EQ: bool;
    /// The most completion EQs to use.
    const MAX_COMPLETION_EQS: u32;

    /// Finds the registers that all EQs share.
    fn new(hca: &Hca) -> Result<Self>;

    /// Hands an EQ to the adapter. It interrupts by MSI-X `vector`, or else by INTx.
    fn sw2hw(
        hca: &Hca,
        eqn: u8,
        ring: RingAddress,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo>;

    /// Reports that the EQEs before `counter` have been read.
    fn acknowledge(&self, eqn: u8, counter: u32, slots: u32, arm: bool);

    /// Called for each completion event, before the CQ's handler can arm the CQ again.
    #[inline]
    fn completion_seen(&self, _eqn: u8, _cqn: u32) {}

    /// Lowers the INTx line. Returns `true` if the adapter is known to have raised it.
    fn clear_intx(&self, hca: &Hca) -> bool;
}

/// The fields are in the order of teardown.
struct Eq<E: EqHal, H> {
    _hw2sw: Undo,
    consumer: Consumer<E::Protocol, Entries<EntryRing>>,
    eqn: u8,
    /// Its completion vector.
    vector: usize,
    /// Those of `listeners`, which an interrupt then need not read.
    cqs: Arc<Table<CqListener<H>>>,
    listeners: Arc<Listeners<H>>,
    hal: Arc<E>,
    hca: Arc<Hca>,
}

impl<E: EqHal, H: CqEvents> Eq<E, H> {
    /// Dispatches what is waiting and arms the EQ. Returns `true` if there was anything.
    ///
    /// It stops after one lap. Arming an EQ that is not empty interrupts again at once.
    #[inline(always)]
    fn drain(&mut self, reading: Reading<'_>) -> bool {
        let mut read = 0u32;
        loop {
            // Found before the look, whose barrier would have the compiler find it again.
            let slot = self.consumer.slots().0.slot(self.consumer.counter());
            let Some(counter) = self.consumer.peek() else {
                break;
            };
            let start = Eqe::from_words(cqe::read(slot, 0b11));
            if start.kind() == EventType::COMPLETION {
                let cqn = start.object();
                cqe::release::<E::Protocol>(slot);
                self.consumer.step_past_released();
                self.hal.completion_seen(self.eqn, cqn);
                if let Some(cq) = self.cqs.get(cqn, reading).filter(|cq| cq.eqn == self.eqn) {
                    cq.fire();
                } else {
                    cold_path();
                    self.listeners.fire_ethernet(self.vector, cqn);
                }
                // The trace comes last, so that it adds nothing to the consumer's latency.
                events::trace(&self.hca, EventType::COMPLETION, cqn);
            } else {
                let eqe = Eqe::from_words(self.consumer.slots().load(counter));
                self.consumer.consume();
                self.listeners.dispatch(&self.hca, eqe, reading);
            }

            read = read.wrapping_add(1);
            if read == self.consumer.slots().count() {
                break;
            }
            if read % ACKNOWLEDGE_INTERVAL == 0 {
                self.acknowledge(false);
            }
        }
        self.acknowledge(true);
        read != 0
    }

    /// The same as [`Self::drain`], for callers that do not need a copy of their own.
    #[inline(never)]
    fn drain_outlined(&mut self, reading: Reading<'_>) -> bool {
        self.drain(reading)
    }

    /// The caller is an interrupt handler or in `while_running`, either of which holds off a reset.
    #[inline]
    fn acknowledge(&self, arm: bool) {
        if !self.hca.cmd.is_running() {
            return cold_path();
        }
        let (counter, slots) = (self.consumer.counter(), self.consumer.slots().count());
        dma_release();
        self.hal.acknowledge(self.eqn, counter, slots, arm);
    }
}

/// An MSI-X vector serves one EQ.
impl<E: EqHal, H: CqEvents> irq::Handler for Eq<E, H> {
    #[inline(always)]
    fn handle(&mut self, reading: Reading<'_>) -> IrqReturn {
        self.drain(reading);
        IrqReturn::Handled
    }
}

/// The INTx line serves all EQs, and perhaps other devices.
struct Line<E: EqHal, H>(KVec<Eq<E, H>>);

impl<E: EqHal, H: CqEvents> irq::Handler for Line<E, H> {
    fn handle(&mut self, reading: Reading<'_>) -> IrqReturn {
        // The line of an adapter that is not running is masked, so another device has raised it.
        let Some(eq) = self.0.first().filter(|eq| eq.hca.cmd.is_running()) else {
            return IrqReturn::None;
        };
        let raised = eq.hal.clear_intx(&eq.hca);
        match self
            .0
            .iter_mut()
            .fold(raised, |ours, eq| eq.drain_outlined(reading) | ours)
        {
            true => IrqReturn::Handled,
            false => IrqReturn::None,
        }
    }
}

enum Handlers<E: EqHal, H: CqEvents> {
    Vectors {
        _each: KVec<irq::Registration<Eq<E, H>>>,
    },
    Line {
        _shared: irq::Registration<Line<E, H>>,
    },
}

/// Working interrupts. The fields are in the order of teardown.
pub struct Interrupts<E: EqHal, H: CqEvents> {
    _event_mode: EventMode,
    _routes: KVec<Undo>,
    _handlers: Handlers<E, H>,
}

/// The numbers of the EQs, for the contexts that name them.
pub struct EqNumbers {
    /// The EQ of asynchronous events.
    pub asynchronous: u8,
    /// The EQ of each completion vector.
    pub completion: KVec<u8>,
    /// The interrupt of each.
    pub irqs: KVec<u32>,
}

impl<E: EqHal, H: CqEvents> Interrupts<E, H> {
    /// The EQs before the completion EQs: that of asynchronous events, and perhaps that of commands.
    const CONTROL_EQS: u32 = if E::SEPARATE_COMMAND_EQ { 2 } else { 1 };

    /// Sets the EQs up, by MSI-X if that is allowed and to be had, and proves that they work.
    ///
    /// # Errors
    ///
    /// `ENOLINK` if MSI-X was set up but no message arrived. The adapter is then dead.
    #[inline(never)]
    pub fn new(
        hca: &Arc<Hca>,
        listeners: &Arc<Listeners<H>>,
        allow_msix: bool,
    ) -> Result<(Self, EqNumbers)> {
        let (function, cmd, eqns) = (hca.function(), &hca.cmd, &hca.limits().eqs);
        let hal = Arc::new(E::new(hca)?, GFP_KERNEL)?;
        let least = Self::CONTROL_EQS + 1;
        let most = (Self::CONTROL_EQS + listeners.vectors).min(eqns.len().try_into()?);
        let vectors = allow_msix
            .then(|| irq::Vectors::new(function, IrqType::MsiX, least, most).ok())
            .flatten()
            .map_or_else(|| irq::Vectors::new(function, IrqType::Intx, 1, 1), Ok)?;
        let msix = !vectors.is_intx();

        let mut eqs = KVec::new();
        let mut numbers = EqNumbers {
            asynchronous: eqns.start.try_into()?,
            completion: KVec::new(),
            irqs: KVec::new(),
        };
        for index in 0..least.max(vectors.count().try_into()?) {
            let eq = Self::create_eq(hca, &hal, listeners, index, msix)?;
            if index >= Self::CONTROL_EQS {
                numbers.completion.push(eq.eqn, GFP_KERNEL)?;
                let irq = vectors.irq(if msix { index as usize } else { 0 })?;
                numbers.irqs.push(irq, GFP_KERNEL)?;
            }
            eqs.push(eq, GFP_KERNEL)?;
        }
        let handlers = Self::attach(hca, &vectors, eqs)?;

        let mut routes = KVec::with_capacity(2, GFP_KERNEL)?;
        let (asynchronous, commands) = (events::asynchronous_mask(hca), EventType::COMMAND.mask());
        let masks: &[u64] = match E::SEPARATE_COMMAND_EQ {
            true => &[asynchronous, commands],
            false => &[asynchronous | commands],
        };
        for (eqn, &mask) in eqns.clone().zip(masks) {
            let route = |flags| Command::on(Opcode::MAP_EQ, flags | eqn).with_parameter(mask);
            cmd.run(route(0))?;
            routes.push_within_capacity(Undo::new(cmd, route(input_modifier::UNMAP_EVENTS)))?;
        }

        let interrupts = Self {
            _event_mode: cmd.use_events(hca.caps.fw.log_max_commands()),
            _routes: routes,
            _handlers: handlers,
        };
        match cmd.run(Command::on(Opcode::NOP, input_modifier::NOP_IMMEDIATE)) {
            Ok(_) => Ok((interrupts, numbers)),
            Err(_) if msix => Err(ENOLINK),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Creates the driver's EQ number `index`, which with `msix` also has that vector.
    fn create_eq(
        hca: &Arc<Hca>,
        hal: &Arc<E>,
        listeners: &Arc<Listeners<H>>,
        index: u32,
        msix: bool,
    ) -> Result<Eq<E, H>> {
        let capacity = match index {
            0 => ASYNC_EVENTS + MAX_COMMANDS as u32,
            _ if index < Self::CONTROL_EQS => MAX_COMMANDS as u32,
            // A CQ must be armed again before it can raise another event.
            _ => hca.tables.cqs.capacity(),
        };
        let completion_vector = index.saturating_sub(Self::CONTROL_EQS) as usize;
        let (eqn, vector) = (
            (hca.limits().eqs.start + index).try_into()?,
            msix.then_some(index.try_into()?),
        );
        let slots = (capacity + ACKNOWLEDGE_INTERVAL).next_power_of_two();
        let slot_size = ENTRY_SIZE << u32::from(hca.caps.features.large_eqes);
        let entries = rings::entries::<E::Protocol>(hca, slots, slot_size)?;
        let mut eq = Eq {
            _hw2sw: E::sw2hw(hca, eqn, entries.0.map.address(), log2(slots), vector)?,
            consumer: Consumer::new(entries, 0),
            eqn,
            vector: completion_vector,
            cqs: listeners.cqs.clone(),
            listeners: listeners.clone(),
            hal: hal.clone(),
            hca: hca.clone(),
        };
        hca.cmd.while_running(|reading| eq.drain_outlined(reading));
        Ok(eq)
    }

    fn attach(
        hca: &Hca,
        vectors: &Arc<irq::Vectors>,
        eqs: KVec<Eq<E, H>>,
    ) -> Result<Handlers<E, H>> {
        let device: &kernel::device::Device = hca.as_ref();
        let name = |role: Arguments<'_>| {
            CString::try_from_fmt(fmt!("mlxrs{}@pci:{}", role, device.name()))
        };
        if vectors.is_intx() {
            let line = irq::Registration::new(vectors.clone(), 0, name(fmt!(""))?, Line(eqs))?;
            return Ok(Handlers::Line { _shared: line });
        }
        let mut each = KVec::new();
        for (index, eq) in eqs.into_iter().enumerate() {
            let name = match index.checked_sub(Self::CONTROL_EQS as usize) {
                Some(vector) => name(fmt!("-comp{}", vector)),
                None if index == 0 => name(fmt!("-async")),
                None => name(fmt!("-cmd")),
            }?;
            each.push(
                irq::Registration::new(vectors.clone(), index, name, eq)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Handlers::Vectors { _each: each })
    }
}
