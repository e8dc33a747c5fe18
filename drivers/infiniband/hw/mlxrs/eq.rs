// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that announce their entries.

use crate::{
    chip::Chip,
    entries::{
        self,
        Entries,
        ENTRY_SIZE, //
    },
    events::{
        self,
        CqListener,
        Listeners, //
    },
    firmware::{
        Command,
        EventMode,
        Undo,
        MAX_COMMANDS, //
    },
    hardware::Hardware,
    log2,
    mr::Memory,
    registry::Registry, //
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
    irq::IrqReturn,
    pci::IrqType,
    prelude::*,
    str::CString,
    sync::Arc, //
};
use ring::{
    Consumer,
    Slots, //
};
use support::{
    barrier::dma_release,
    irq,
    rarely, //
};

/// The entries that are read before the adapter is told, and so the room that an EQ has to spare.
const ACKNOWLEDGE_INTERVAL: u32 = 128;

/// How many asynchronous events may be waiting.
const ASYNC_EVENTS: u32 = 256;

/// What a chip does to its event queues.
pub(crate) trait EventQueues: Memory {
    /// Whether command completions have an EQ of their own.
    const SEPARATE_COMMAND_QUEUE: bool;

    /// The most completion EQs to use.
    const MAX_COMPLETION_QUEUES: u32;

    /// The bytes in a slot.
    fn eqe_size(_hardware: &Hardware<Self>) -> u32 {
        ENTRY_SIZE
    }

    /// The mask of the events to ask for that other chips lack.
    fn own_events(hardware: &Hardware<Self>) -> u64;

    /// Hands an EQ to the adapter. It interrupts by MSI-X `vector`, or else by INTx.
    fn create_eq(
        hardware: &Hardware<Self>,
        eqn: u8,
        map: &Self::RingMap,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo>;

    /// Reports that the entries before `counter` have been read.
    fn acknowledge_events(hardware: &Hardware<Self>, eqn: u8, counter: u32, slots: u32, arm: bool);

    /// Called for each completion event, before the CQ's handler can arm the CQ again.
    #[inline]
    fn completion_seen(_hardware: &Hardware<Self>, _eqn: u8, _cqn: u32) {}

    /// Lowers the INTx line. Returns `true` if the adapter is known to have raised it.
    fn clear_intx(hardware: &Hardware<Self>) -> bool;
}

/// The fields are in the order of teardown.
struct EventQueue<C: Chip> {
    _lent: Undo,
    consumer: Consumer<C::Protocol, Entries<C>>,
    eqn: u8,
    /// The CQs whose completion events come here.
    cqs: Arc<Registry<CqListener>>,
    listeners: Arc<Listeners>,
    hardware: Arc<Hardware<C>>,
}

impl<C: Chip> EventQueue<C> {
    fn new(
        hardware: &Arc<Hardware<C>>,
        listeners: &Arc<Listeners>,
        cqs: &Arc<Registry<CqListener>>,
        eqn: u8,
        capacity: u32,
        vector: Option<u8>,
    ) -> Result<Self> {
        let slots = (capacity + ACKNOWLEDGE_INTERVAL).next_power_of_two();
        let entries = Entries::new(hardware, slots, C::eqe_size(hardware))?;
        let mut queue = Self {
            _lent: C::create_eq(hardware, eqn, &entries.map, log2(slots), vector)?,
            consumer: Consumer::new(entries, 0),
            eqn,
            cqs: cqs.clone(),
            listeners: listeners.clone(),
            hardware: hardware.clone(),
        };
        hardware.firmware.while_running(|| queue.drain_apart());
        Ok(queue)
    }

    /// Dispatches what is waiting and arms the queue. Returns `true` if there was anything.
    ///
    /// It stops after one lap. Arming a queue that is not empty interrupts again at once.
    #[inline(always)]
    fn drain(&mut self) -> bool {
        let mut read = 0u32;
        while let Some(counter) = self.consumer.peek() {
            let start = Eqe::from_words(entries::read(self.consumer.slots().words(counter), 0b11));
            if start.kind() == EventType::COMPLETION {
                let cqn = start.object();
                self.consumer.consume();
                C::completion_seen(&self.hardware, self.eqn, cqn);
                self.cqs.with(
                    cqn,
                    #[inline(always)]
                    |cq| cq.fire(),
                );
                // Afterwards, so that it adds nothing to the consumer's latency.
                events::trace_event(&self.hardware, EventType::COMPLETION, cqn);
            } else {
                let eqe = Eqe::from_words(self.consumer.slots().load(counter));
                self.consumer.consume();
                self.listeners.dispatch(&self.hardware, eqe);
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

    /// Keeps a second copy of the loop out of the handler of a vector.
    #[inline(never)]
    fn drain_apart(&mut self) -> bool {
        self.drain()
    }

    /// The caller is an interrupt handler, or in [`while_running`](crate::firmware::Firmware::while_running).
    #[inline]
    fn acknowledge(&self, arm: bool) {
        if !self.hardware.firmware.is_running() {
            return rarely();
        }
        let (counter, slots) = (self.consumer.counter(), self.consumer.slots().count());
        dma_release();
        C::acknowledge_events(&self.hardware, self.eqn, counter, slots, arm);
    }
}

/// An MSI-X vector serves one queue.
impl<C: Chip> irq::Handler for EventQueue<C> {
    #[inline(always)]
    fn handle(&mut self) -> IrqReturn {
        self.drain();
        IrqReturn::Handled
    }
}

/// The INTx line serves them all, and perhaps other devices.
struct Line<C: Chip> {
    queues: KVec<EventQueue<C>>,
    hardware: Arc<Hardware<C>>,
}

impl<C: Chip> irq::Handler for Line<C> {
    fn handle(&mut self) -> IrqReturn {
        // The line is masked by now, so this is another device's interrupt.
        if !self.hardware.firmware.is_running() {
            return IrqReturn::None;
        }
        let raised = C::clear_intx(&self.hardware);
        match self
            .queues
            .iter_mut()
            .fold(raised, |ours, queue| queue.drain_apart() | ours)
        {
            true => IrqReturn::Handled,
            false => IrqReturn::None,
        }
    }
}

enum Handlers<C: Chip> {
    Vectors {
        _each: KVec<irq::Registration<EventQueue<C>>>,
    },
    Line {
        _shared: irq::Registration<Line<C>>,
    },
}

/// Working interrupts. The fields are in the order of teardown.
pub(crate) struct Interrupts<C: Chip> {
    _event_mode: EventMode,
    _routes: KVec<Undo>,
    _handlers: Handlers<C>,
    /// Of the asynchronous queue, the command queue if there is one, then the completion queues.
    eqns: KVec<u8>,
}

/// The numbers of the EQs, for the contexts that name them.
pub(crate) struct QueueNumbers {
    pub(crate) asynchronous: u8,
    pub(crate) completion: KVec<u8>,
}

impl<C: Chip> Interrupts<C> {
    const CONTROL_QUEUES: u32 = if C::SEPARATE_COMMAND_QUEUE { 2 } else { 1 };

    /// Sets the EQs up, by MSI-X if that is allowed and to be had, and proves that they work.
    ///
    /// # Errors
    ///
    /// `ENOLINK` if MSI-X was set up but no message arrived. The adapter is then dead.
    #[inline(never)]
    pub(crate) fn new(
        hardware: &Arc<Hardware<C>>,
        listeners: &Arc<Listeners>,
        allow_msix: bool,
    ) -> Result<Self> {
        let (function, firmware) = (hardware.function(), &hardware.firmware);
        let least = Self::CONTROL_QUEUES + 1;
        let numbers = &hardware.limits().eqs;
        let most = (Self::CONTROL_QUEUES + u32::try_from(listeners.cqs.len())?)
            .min(numbers.len().try_into()?);
        let vectors = allow_msix
            .then(|| irq::Vectors::new(function, IrqType::MsiX, least, most).ok())
            .flatten()
            .map_or_else(|| irq::Vectors::new(function, IrqType::Intx, 1, 1), Ok)?;
        let msix = !vectors.is_intx();

        let (mut queues, mut eqns) = (KVec::new(), KVec::new());
        for index in 0..least.max(vectors.count().try_into()?) {
            let capacity = match index {
                0 => ASYNC_EVENTS + MAX_COMMANDS as u32,
                _ if index < Self::CONTROL_QUEUES => MAX_COMMANDS as u32,
                // A CQ must be armed again before it can raise another event.
                _ => hardware.tables.cqs.capacity(),
            };
            let vector = msix.then_some(index.try_into()?);
            let cqs = listeners
                .cqs
                .get(index.saturating_sub(Self::CONTROL_QUEUES) as usize)
                .ok_or(EINVAL)?;
            let eqn = (numbers.start + index).try_into()?;
            let queue = EventQueue::new(hardware, listeners, cqs, eqn, capacity, vector)?;
            eqns.push(eqn, GFP_KERNEL)?;
            queues.push(queue, GFP_KERNEL)?;
        }

        let handlers = Self::attach(hardware, &vectors, queues)?;
        let mut routes = KVec::with_capacity(2, GFP_KERNEL)?;
        let commands = EventType::COMMAND.mask();
        let asynchronous = events::asynchronous_mask(hardware);
        let masks: &[u64] = if C::SEPARATE_COMMAND_QUEUE {
            &[asynchronous, commands]
        } else {
            &[asynchronous | commands]
        };
        for (&eqn, &mask) in eqns.iter().zip(masks) {
            let route =
                |flags| Command::on(Opcode::MAP_EQ, flags | u32::from(eqn)).with_parameter(mask);
            firmware.run(route(0))?;
            routes
                .push_within_capacity(Undo::new(firmware, route(input_modifier::UNMAP_EVENTS)))?;
        }

        let interrupts = Self {
            _event_mode: firmware.use_events(hardware.about.info.log_max_commands()),
            _routes: routes,
            _handlers: handlers,
            eqns,
        };
        match firmware.run(Command::on(Opcode::NOP, input_modifier::NOP_IMMEDIATE)) {
            Ok(_) => Ok(interrupts),
            Err(_) if msix => Err(ENOLINK),
            Err(failure) => Err(failure.into()),
        }
    }

    fn attach(
        hardware: &Arc<Hardware<C>>,
        vectors: &Arc<irq::Vectors>,
        queues: KVec<EventQueue<C>>,
    ) -> Result<Handlers<C>> {
        let device: &kernel::device::Device = (**hardware).as_ref();
        let name = |role: kernel::fmt::Arguments<'_>| {
            CString::try_from_fmt(fmt!("mlxrs{}@pci:{}", role, device.name()))
        };
        if vectors.is_intx() {
            let hardware = hardware.clone();
            let line = irq::Registration::new(
                vectors.clone(),
                0,
                name(fmt!(""))?,
                Line { queues, hardware },
            )?;
            return Ok(Handlers::Line { _shared: line });
        }
        let mut each = KVec::new();
        for (index, queue) in queues.into_iter().enumerate() {
            let name = match index.checked_sub(Self::CONTROL_QUEUES as usize) {
                Some(vector) => name(fmt!("-comp{}", vector)),
                None if index == 0 => name(fmt!("-async")),
                None => name(fmt!("-cmd")),
            }?;
            each.push(
                irq::Registration::new(vectors.clone(), index, name, queue)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Handlers::Vectors { _each: each })
    }

    pub(crate) fn numbers(&self) -> Result<QueueNumbers> {
        let mut completion = KVec::new();
        completion.extend_from_slice(
            self.eqns
                .get(Self::CONTROL_QUEUES as usize..)
                .ok_or(EINVAL)?,
            GFP_KERNEL,
        )?;
        Ok(QueueNumbers {
            asynchronous: *self.eqns.first().ok_or(EINVAL)?,
            completion,
        })
    }
}
