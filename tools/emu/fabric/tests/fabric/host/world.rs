// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric with its guests' RAM, its clock, and a record of what the guests did.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use mlxrs_emu_fabric::{Fabric, Rule};
use topology::Topology;
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

/// The bus address of RAM. It is above 4 GiB, so that the upper half of every address matters.
pub const RAM: u64 = 1 << 32;
const RAM_SIZE: usize = 16 << 20;

/// Something that a guest did.
#[derive(Clone)]
pub struct Action {
    pub adapter: usize,
    /// `None` for RAM.
    pub bar: Option<u8>,
    pub offset: usize,
    pub data: Vec<u8>,
}

pub struct World {
    pub fabric: Fabric,
    pub history: Vec<Action>,
    pub(super) rams: Vec<Arc<MmapRegion>>,
    now: Instant,
}

impl World {
    pub fn new(configs: &[&str]) -> Rc<RefCell<Self>> {
        Self::within(Topology::star(configs.len()).unwrap(), configs)
    }

    /// The adapters are the first nodes of `topology`.
    pub fn within(topology: Topology, configs: &[&str]) -> Rc<RefCell<Self>> {
        let configs: Vec<_> = configs
            .iter()
            .map(|text| text.parse().unwrap())
            .zip(0..)
            .collect();
        let now = Instant::now();
        let fabric = Fabric::new(topology, &configs, now).unwrap();
        let mut world = Self {
            fabric,
            history: Vec::new(),
            rams: Vec::new(),
            now,
        };
        world.replace_guests(configs.len());
        Rc::new(RefCell::new(world))
    }

    /// Gives the first `count` adapters new guests with empty RAM, and bus mastering on.
    pub fn replace_guests(&mut self, count: usize) {
        self.rams = (0..count)
            .map(|_| Arc::new(MmapRegion::new(RAM_SIZE).unwrap()))
            .collect();
        for (adapter, ram) in self.rams.iter().enumerate() {
            self.fabric.unplug(adapter);
            self.fabric.bus(adapter).map(RAM, ram.clone());
            self.fabric.write_config(adapter, 4, &[6, 0]);
        }
    }

    pub fn apply(&mut self, action: Action) {
        let Action {
            adapter,
            bar,
            offset,
            ref data,
        } = action;
        match bar {
            Some(bar) => self.fabric.write_bar(adapter, bar, offset, data),
            None => self.rams[adapter]
                .as_volatile_slice()
                .write_slice(data, offset)
                .unwrap(),
        }
        self.history.push(action);
    }

    /// Lets time pass, stopping at each deadline on the way.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self
            .fabric
            .next_deadline()
            .filter(|&deadline| deadline <= end)
        {
            self.jump(deadline.saturating_duration_since(self.now));
        }
        self.jump(end - self.now);
    }

    pub fn jump(&mut self, time: Duration) {
        self.now += time;
        self.fabric.set_time(self.now);
        self.fabric.run();
    }

    pub fn violations(&mut self) -> Vec<Rule> {
        let violations = self.fabric.take_violations();
        violations
            .iter()
            .map(|(_, violation)| violation.rule)
            .collect()
    }
}

/// Any violation that a test has not taken fails it.
impl Drop for World {
    fn drop(&mut self) {
        let violations = self.fabric.take_violations();
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "{violations:#?}"
        );
    }
}
