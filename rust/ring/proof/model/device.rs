// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer side of a completion queue. It shares no code and no constant with `ring`.

use super::{memory::Memory, Violation};

const OWNER: u8 = 0x80;
const OPCODE_SEND: u8 = 0x0a;
const OPCODE_RESIZE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Chip {
    ConnectX,
    Arbel,
    Tavor,
}

/// Whether `tag` is one that the device gives to a completion.
pub fn is_completion(tag: u8) -> bool {
    tag & !OWNER == OPCODE_SEND
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    chip: Chip,
    /// The size of the ring that it writes to.
    ring: u32,
    producer: u32,
    /// The consumer's position, as last reported.
    consumer: u32,
    /// The ring named by a resize command that has not taken effect.
    next_ring: Option<u32>,
    /// How many more counters it may use, which keeps the model finite.
    fuel: u32,
    /// Tavor forgets the laps at a switch, and may then go on up to this index.
    horizon: u32,
}

impl Device {
    /// A queue in `ring`, which has been polled empty up to `counter`.
    pub fn new(chip: Chip, ring: u32, counter: u32, fuel: u32, horizon: u32) -> Self {
        let mut device = Self {
            chip,
            ring,
            producer: 0,
            consumer: 0,
            next_ring: None,
            fuel,
            horizon,
        };
        device.producer = counter & device.counter_mask();
        device.consumer = device.producer;
        device
    }

    fn counter_mask(&self) -> u32 {
        match self.chip {
            Chip::ConnectX => 0xff_ffff,
            Chip::Arbel => u32::MAX,
            Chip::Tavor => self.ring - 1,
        }
    }

    fn lap_parity(&self, counter: u32) -> u8 {
        OWNER * ((counter >> self.ring.ilog2()) & 1) as u8
    }

    /// ConnectX makes every slot of a fresh ring look a lap old. The others leave it to software.
    pub fn initialise(&self, memory: &mut Memory) {
        if self.chip == Chip::ConnectX {
            for counter in self.producer..self.producer + self.ring {
                let stale = self.lap_parity(counter) ^ OWNER;
                memory.overwrite(self.ring, counter, stale | OPCODE_SEND);
            }
        }
    }

    /// The slots that the device believes to be taken. Arming fires at once unless there are none.
    pub fn occupied(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & self.counter_mask()
    }

    /// How many more completions fit before it reports an overrun.
    pub fn room(&self) -> u32 {
        let kept_empty = u32::from(self.chip != Chip::ConnectX);
        (self.ring - kept_empty).saturating_sub(self.occupied())
    }

    pub fn ring(&self) -> u32 {
        self.ring
    }

    pub fn may_write_to(&self, ring: u32) -> bool {
        self.ring == ring || self.next_ring == Some(ring)
    }

    /// How many completions it can write without hearing from software.
    pub fn burst(&self) -> u32 {
        self.room().min(self.fuel)
    }

    /// How many completions it takes to write the slot of `counter` in `ring`, if it can.
    pub fn burst_to(&self, ring: u32, counter: u32) -> Option<u32> {
        let before = counter.wrapping_sub(self.producer) & (ring - 1);
        (ring == self.ring && before < self.burst()).then_some(before + 1)
    }

    /// The device as it will be after `count` more entries.
    pub fn after(mut self, count: u32) -> Self {
        self.producer = self.producer.wrapping_add(count) & self.counter_mask();
        self.fuel -= count;
        self
    }

    pub fn complete(&mut self, memory: &mut Memory) {
        let owner = if self.chip == Chip::ConnectX {
            self.lap_parity(self.producer)
        } else {
            let handed_over = memory.tag(self.ring, self.producer) & OWNER != 0;
            Violation::FalseOverrun.unless(handed_over);
            0
        };
        memory.append(self.ring, self.producer, owner | OPCODE_SEND);
        *self = self.after(1);
    }

    /// Takes the consumer's report: a doorbell record, or on Tavor a relative doorbell.
    pub fn hear(&mut self, counter: u32, freed: u32) {
        let consumer = match self.chip {
            Chip::ConnectX | Chip::Arbel => counter,
            Chip::Tavor => self.consumer.wrapping_add(freed),
        };
        self.consumer = consumer & self.counter_mask();
    }

    pub fn command(&mut self, next_ring: u32) {
        self.next_ring = Some(next_ring);
    }

    pub fn refuse(&mut self) {
        self.next_ring = None;
    }

    pub fn owes_switch(&self) -> bool {
        self.next_ring.is_some()
    }

    /// The device as it would be after changing rings now, if it can.
    pub fn switched(mut self) -> Option<Self> {
        let next_ring = self.next_ring.take()?;
        let pending = self.occupied();
        if pending >= next_ring || pending >= self.ring {
            return None;
        }
        match self.chip {
            Chip::ConnectX if self.fuel == 0 => return None,
            Chip::ConnectX => self = self.after(1),
            Chip::Arbel => {}
            Chip::Tavor => {
                self.fuel = self.horizon - self.producer;
                self.producer %= next_ring;
                self.consumer = self.producer.wrapping_sub(pending) % next_ring;
            }
        }
        self.ring = next_ring;
        Some(self)
    }

    /// Whether changing rings now would write the slot of `counter` in `ring`.
    pub fn switch_writes(&self, ring: u32, counter: u32) -> bool {
        let marker = ring == self.ring && (counter ^ self.producer) & (ring - 1) == 0;
        self.chip == Chip::ConnectX && (marker || self.next_ring == Some(ring))
    }

    pub fn switch(&mut self, memory: &mut Memory) {
        let switched = self.switched().expect("the device can change rings");
        switched.initialise(memory);
        if self.chip == Chip::ConnectX {
            let marker = self.lap_parity(self.producer) | OPCODE_RESIZE;
            memory.overwrite(self.ring, self.producer, marker);
        }
        *self = switched;
    }
}
