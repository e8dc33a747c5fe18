// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queues, and the interrupts that they raise.

use hca::event::{Eqe, EventType};

use super::{Memory, Slots, Table};
use crate::{violation::Checked, Function};

pub(crate) struct Eq {
    pub(crate) slots: Slots,
    /// `None` if the context asks for INTx.
    vector: Option<u16>,
    armed: bool,
    producer: u32,
    consumer: u32,
}

impl Eq {
    pub(crate) fn new(slots: Slots, vector: Option<u16>, armed: bool) -> Self {
        Self {
            slots,
            vector,
            armed,
            producer: 0,
            consumer: 0,
        }
    }
}

pub(crate) struct Events {
    pub(crate) function: Function,
    pub(crate) queues: Table<Eq>,
    /// One bit for each EQ that has interrupted. Only Tavor lets software see it.
    pub(crate) causes: u64,
    /// The EQ for each type of event.
    routes: [Option<u32>; 64],
}

impl Events {
    pub(super) fn new(function: Function) -> Self {
        Self {
            function,
            queues: Table::default(),
            causes: 0,
            routes: [None; 64],
        }
    }

    pub(super) fn clear(&mut self) {
        self.queues = Table::default();
        self.causes = 0;
        self.routes = [None; 64];
        self.function.drop_pending_interrupts();
    }

    /// Starts or stops sending the types in `mask` to an EQ.
    pub(crate) fn route(&mut self, mask: u64, eqn: u32, wanted: bool) {
        for (kind, route) in self.routes.iter_mut().enumerate() {
            if mask & (1 << kind) != 0 && (wanted || *route == Some(eqn)) {
                *route = wanted.then_some(eqn);
            }
        }
    }

    pub(crate) fn is_routed(&self, kind: EventType) -> bool {
        self.routes
            .get(usize::from(kind.0))
            .is_some_and(Option::is_some)
    }

    pub(super) fn raise(&mut self, memory: &Memory, event: Eqe) -> Checked {
        match self.routes.get(usize::from(event.kind().0)) {
            Some(&Some(eqn)) => self.post(memory, eqn, event),
            _ => Ok(()),
        }
    }

    fn queue(&mut self, eqn: u32) -> Checked<&mut Eq> {
        self.queues
            .get_mut(eqn)
            .ok_or_else(|| violation!(ObjectState, "EQ {eqn} does not exist"))
    }

    pub(super) fn post(&mut self, memory: &Memory, eqn: u32, event: Eqe) -> Checked {
        if !memory.bus.mastering {
            return Ok(());
        }
        let eq = self.queue(eqn)?;
        let pending = eq.producer.wrapping_sub(eq.consumer);
        require!(
            pending < eq.slots.count() - 1,
            EqOverflow,
            "EQ {eqn} lost {event:x?}"
        );
        let claimed = eq.slots.claim(memory, eq.producer);
        let (entry, owner) = claimed.map_err(|fault| fault.blame(&eq.slots.ring))?;
        entry.store(&event.with_owner(owner));
        eq.producer = eq.producer.wrapping_add(1);
        self.interrupt_if_due(eqn)
    }

    /// Takes a new consumer index, of which the bits within the ring's size are enough.
    pub(crate) fn acknowledge(&mut self, eqn: u32, index: u32) -> Checked {
        let eq = self.queue(eqn)?;
        let pending = eq.producer.wrapping_sub(index) % eq.slots.count();
        require!(
            pending <= eq.producer.wrapping_sub(eq.consumer),
            BadDoorbell,
            "EQ {eqn} is at {:#x}..{:#x}, and was told {index:#x}",
            eq.consumer,
            eq.producer
        );
        eq.consumer = eq.producer.wrapping_sub(pending);
        Ok(())
    }

    pub(crate) fn arm(&mut self, eqn: u32) -> Checked {
        self.queue(eqn)?.armed = true;
        self.interrupt_if_due(eqn)
    }

    fn interrupt_if_due(&mut self, eqn: u32) -> Checked {
        let eq = self.queue(eqn)?;
        if !eq.armed || eq.producer == eq.consumer {
            return Ok(());
        }
        eq.armed = false;
        let vector = eq.vector;
        self.causes |= 1 << (eqn % 64);
        self.function.interrupt(vector)
    }
}
