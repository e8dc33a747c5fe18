// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queues, and the interrupts that they raise.

use hca::event::{Eqe, EventType};

use super::entry_ring::EntryRing;
use super::table::ObjectTable;
use crate::memory::Memory;
use crate::pci::Function;
use crate::violation::Checked;

pub(crate) struct Eq {
    pub(crate) entries: EntryRing,
    /// The MSI-X vector, or `None` if the context asks for INTx.
    vector: Option<u16>,
    armed: bool,
    producer: u32,
    consumer: u32,
}

impl Eq {
    pub(crate) fn new(entries: EntryRing, vector: Option<u16>, armed: bool) -> Self {
        Self {
            entries,
            vector,
            armed,
            producer: 0,
            consumer: 0,
        }
    }
}

pub(crate) struct EqTable {
    pub(crate) table: ObjectTable<Eq>,
    /// One bit for each EQ that has interrupted, for chips with an event cause register.
    pub(crate) causes: u64,
    /// The EQ for each type of event.
    routes: [Option<u32>; 64],
}

impl Default for EqTable {
    fn default() -> Self {
        Self {
            table: ObjectTable::default(),
            causes: 0,
            routes: [None; 64],
        }
    }
}

impl EqTable {
    /// Starts or stops sending the types in `mask` to an EQ.
    pub(crate) fn route(&mut self, mask: u64, eqn: u32, wanted: bool) {
        for (kind, route) in self.routes.iter_mut().enumerate() {
            if mask & (1 << kind) != 0 && (wanted || *route == Some(eqn)) {
                *route = wanted.then_some(eqn);
            }
        }
    }

    /// The EQN to which MAP_EQ has directed events of this type.
    pub(crate) fn eqn_for(&self, kind: EventType) -> Option<u32> {
        *self.routes.get(usize::from(kind.0))?
    }

    fn queue(&mut self, eqn: u32) -> Checked<&mut Eq> {
        self.table
            .get_mut(eqn)
            .ok_or_else(|| violation!(ObjectState, "EQ {eqn} does not exist"))
    }

    pub(crate) fn post(
        &mut self,
        memory: &Memory,
        pci: &mut Function,
        eqn: u32,
        event: Eqe,
    ) -> Checked {
        if !memory.bus.mastering {
            return Ok(());
        }
        let eq = self.queue(eqn)?;
        let pending = eq.producer.wrapping_sub(eq.consumer);
        require!(
            pending < eq.entries.count() - 1,
            EqOverflow,
            "EQ {eqn} lost {event:x?}"
        );
        let claimed = eq.entries.claim(memory, eq.producer);
        let (entry, owner) = claimed.map_err(|error| eq.entries.ring.blame(error))?;
        entry.store(&event.with_owner(owner));
        eq.producer = eq.producer.wrapping_add(1);
        self.interrupt_if_due(pci, eqn)
    }

    /// Takes a new consumer index. Only its bits below the ring's size count.
    pub(crate) fn set_consumer_index(&mut self, eqn: u32, index: u32) -> Checked {
        let eq = self.queue(eqn)?;
        let pending = eq.producer.wrapping_sub(index) % eq.entries.count();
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

    pub(crate) fn arm(&mut self, pci: &mut Function, eqn: u32) -> Checked {
        self.queue(eqn)?.armed = true;
        self.interrupt_if_due(pci, eqn)
    }

    fn interrupt_if_due(&mut self, pci: &mut Function, eqn: u32) -> Checked {
        let eq = self.queue(eqn)?;
        if !eq.armed || eq.producer == eq.consumer {
            return Ok(());
        }
        eq.armed = false;
        let vector = eq.vector;
        self.causes |= 1 << (eqn % 64);
        pci.interrupt(vector)
    }
}
