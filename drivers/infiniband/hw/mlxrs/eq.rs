// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that announce their entries.

use crate::{
    chip::Chip,
    entries::{
        Entries,
        ENTRY_SIZE, //
    },
    events::{
        self,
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
    numbers::Number, //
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
    irq::{
        Handler,
        IrqReturn, //
    },
    pci::IrqType,
    prelude::*,
    str::CString,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        UniqueArc, //
    }, //
};
use ring::{
    Consumer,
    Slots, //
};
use support::{
    barrier::dma_release,
    irq,
    system, //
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

#[pin_data]
struct EventQueue<C: Chip> {
    _lent: Undo,
    #[pin]
    consumer: SpinLockIrq<Consumer<C::Protocol, Entries<C>>>,
    eqn: u8,
    _number: Number,
    listeners: Arc<Listeners>,
    hardware: Arc<Hardware<C>>,
}

impl<C: Chip> EventQueue<C> {
    fn new(
        hardware: &Arc<Hardware<C>>,
        listeners: &Arc<Listeners>,
        capacity: u32,
        vector: Option<u8>,
    ) -> Result<Arc<Self>> {
        let number = hardware.tables.eqs.take()?;
        let eqn = number.get().try_into()?;
        let slots = (capacity + ACKNOWLEDGE_INTERVAL).next_power_of_two();
        let entries = Entries::new(hardware, slots, ENTRY_SIZE)?;
        // Allocated first, as nothing may fail between lending the ring and storing the `Undo`.
        let queue = UniqueArc::new_uninit(GFP_KERNEL)?;
        let lent = C::create_eq(hardware, eqn, &entries.map, log2(slots), vector)?;
        let Ok(queue) = queue.pin_init_with(pin_init!(Self {
            _lent: lent,
            consumer <- new_spinlock_irq!(Consumer::new(entries, 0)),
            eqn,
            _number: number,
            listeners: listeners.clone(),
            hardware: hardware.clone(),
        }));
        Ok(queue.into())
    }

    /// Dispatches what is waiting and arms the queue. Returns `true` if there was anything.
    ///
    /// It stops after one lap. Arming a queue that is not empty interrupts again at once.
    fn drain(&self) -> bool {
        let hardware = &*self.hardware;
        let mut consumer = self.consumer.lock();
        let slots = consumer.slots().count();
        let mut found = false;
        for read in 1..=slots {
            let Some(counter) = consumer.peek() else {
                break;
            };
            let eqe = Eqe::from_words(consumer.slots().load(counter));
            consumer.consume();
            found = true;

            if eqe.kind() == EventType::COMPLETION {
                C::completion_seen(hardware, self.eqn, eqe.object());
                self.listeners.completion(eqe.object());
            } else {
                self.listeners.dispatch(hardware, &eqe);
            }
            if read % ACKNOWLEDGE_INTERVAL == 0 {
                dma_release();
                C::acknowledge_events(hardware, self.eqn, consumer.counter(), slots, false);
            }
        }
        dma_release();
        C::acknowledge_events(hardware, self.eqn, consumer.counter(), slots, true);
        found
    }
}

enum Interrupt<C: Chip> {
    Vector(Arc<EventQueue<C>>),
    Line(Arc<Hardware<C>>, KVec<Arc<EventQueue<C>>>),
}

impl<C: Chip> Handler for Interrupt<C> {
    fn handle(&self) -> IrqReturn {
        let ours = match self {
            Self::Vector(queue) => {
                queue.drain();
                true
            }
            Self::Line(hardware, queues) => {
                let raised = C::clear_intx(hardware);
                queues
                    .iter()
                    .fold(raised, |ours, queue| queue.drain() | ours)
            }
        };
        if ours {
            IrqReturn::Handled
        } else {
            IrqReturn::None
        }
    }
}

/// Working interrupts. The fields are in the order of teardown.
pub(crate) struct Interrupts<C: Chip> {
    _event_mode: EventMode,
    _routes: KVec<Undo>,
    _handlers: KVec<irq::Registration<Interrupt<C>>>,
    /// The asynchronous queue, the command queue if there is one, then the completion queues.
    queues: KVec<Arc<EventQueue<C>>>,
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
        let most = (Self::CONTROL_QUEUES + system::online_cpus().min(C::MAX_COMPLETION_QUEUES))
            .min(hardware.tables.eqs.capacity());
        let vectors = allow_msix
            .then(|| irq::Vectors::new(function, IrqType::MsiX, least, most).ok())
            .flatten()
            .map_or_else(|| irq::Vectors::new(function, IrqType::Intx, 1, 1), Ok)?;
        let msix = !vectors.is_intx();

        let mut queues = KVec::new();
        for index in 0..least.max(vectors.count().try_into()?) {
            let capacity = match index {
                0 => ASYNC_EVENTS + MAX_COMMANDS as u32,
                _ if index < Self::CONTROL_QUEUES => MAX_COMMANDS as u32,
                // A CQ must be armed again before it can raise another event.
                _ => hardware.tables.cqs.capacity(),
            };
            let vector = msix.then_some(index.try_into()?);
            queues.push(
                EventQueue::new(hardware, listeners, capacity, vector)?,
                GFP_KERNEL,
            )?;
        }

        let handlers = Self::attach(hardware, &vectors, &queues)?;
        let mut routes = KVec::with_capacity(2, GFP_KERNEL)?;
        let commands = EventType::COMMAND.mask();
        let asynchronous = events::asynchronous_mask(hardware);
        let masks: &[u64] = if C::SEPARATE_COMMAND_QUEUE {
            &[asynchronous, commands]
        } else {
            &[asynchronous | commands]
        };
        for (queue, &mask) in queues.iter().zip(masks) {
            let route = |flags| {
                Command::on(Opcode::MAP_EQ, flags | u32::from(queue.eqn)).with_parameter(mask)
            };
            firmware.run(route(0))?;
            routes
                .push_within_capacity(Undo::new(firmware, route(input_modifier::UNMAP_EVENTS)))?;
        }
        for queue in &queues {
            queue.drain();
        }

        let interrupts = Self {
            _event_mode: firmware.use_events(hardware.about.info.log_max_commands()),
            _routes: routes,
            _handlers: handlers,
            queues,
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
        queues: &[Arc<EventQueue<C>>],
    ) -> Result<KVec<irq::Registration<Interrupt<C>>>> {
        let device: &kernel::device::Device = (**hardware).as_ref();
        let mut handlers = KVec::new();
        let mut attach = |index, role: kernel::fmt::Arguments<'_>, handler| -> Result {
            let name = CString::try_from_fmt(fmt!("mlxrs{}@pci:{}", role, device.name()))?;
            let handler = irq::Registration::new(vectors.clone(), index, name, handler)?;
            Ok(handlers.push(handler, GFP_KERNEL)?)
        };

        if vectors.is_intx() {
            let mut all = KVec::new();
            all.extend_from_slice(queues, GFP_KERNEL)?;
            attach(0, fmt!(""), Interrupt::Line(hardware.clone(), all))?;
        } else {
            for (index, queue) in queues.iter().enumerate() {
                let handler = Interrupt::Vector(queue.clone());
                match index.checked_sub(Self::CONTROL_QUEUES as usize) {
                    Some(vector) => attach(index, fmt!("-comp{}", vector), handler)?,
                    None if index == 0 => attach(index, fmt!("-async"), handler)?,
                    None => attach(index, fmt!("-cmd"), handler)?,
                }
            }
        }
        Ok(handlers)
    }

    pub(crate) fn numbers(&self) -> Result<QueueNumbers> {
        let mut completion = KVec::new();
        for queue in self.queues.iter().skip(Self::CONTROL_QUEUES as usize) {
            completion.push(queue.eqn, GFP_KERNEL)?;
        }
        Ok(QueueNumbers {
            asynchronous: self.queues.first().ok_or(EINVAL)?.eqn,
            completion,
        })
    }
}
