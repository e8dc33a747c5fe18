// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One adapter: its registers, and the objects that firmware has been given.

mod activity;
mod completions;
mod contexts;
mod diagnostics;
mod error_buffer;
mod events;
mod groups;
mod health;
mod keys;
mod memory;
mod schedule;
mod table;
mod warnings;

use std::{collections::VecDeque, time::Instant};

use hca::{
    command::Hcr,
    event::{Eqe, EventType, PortChange},
    firmware::{DeviceCaps, InitHca},
    mad::{port_capability, NodeInfo, NodeType},
    registers::{self, CONTROL_BAR, UAR_BAR},
    PAGE_SIZE,
};
use rustc_hash::FxHashMap;

pub use activity::ACTIVITY;
pub(crate) use completions::{Arm, Arrival, Completion, Consumer, Cq, Moderation, Outcome};
pub(crate) use contexts::{Area, Icm, Kind, Tables};
pub(crate) use events::{Eq, Events};
pub(crate) use groups::Groups;
pub(crate) use health::Health;
pub(crate) use memory::{
    Access, Fault, Memory, Record, Requester, Ring, Slots, DDR_SIZE, DDR_START,
};
pub(crate) use schedule::Schedule;
pub(crate) use table::Table;

use self::diagnostics::ErrorCounts;
use crate::{
    chip::FrontEnd,
    config::{Feature, Quirk},
    firmware::{Firmware, Stage},
    injection::Injector,
    subnet::{Agent, Message},
    trace::Tracer,
    transport::{Qp, Srq},
    violation::{Checked, Violations},
    Config, Function,
};

/// The adapter's bit in the interrupt-clear register.
pub(crate) const INTA_PIN: u8 = 24;

/// The rate of the clock that timestamps come from.
pub(crate) const CLOCK_MHZ: u16 = 427;

pub(crate) struct Adapter {
    pub(crate) firmware: Firmware,
    pub(crate) qps: Table<Qp>,
    pub(crate) device: Device,
    /// ConnectX: the ownership lock, which outlives a software reset.
    pub(crate) claimed: bool,
    pub(crate) health: Health,
    pub(crate) activity: activity::Activity,
    /// It was reset while open, and has not been opened since. Its users may not know that yet, so
    /// their doorbells are no mistake.
    pub(crate) interrupted: bool,
    /// InfiniHost: it has been reset, and its driver has yet to restore the Command register.
    lacks_bars: bool,
    /// By UAR page, the word last written: the first half of a 64-bit doorbell.
    last_doorbell_word: FxHashMap<usize, u32>,
}

/// All that a QP works with.
pub(crate) struct Device {
    pub(crate) index: usize,
    pub(crate) config: Config,
    pub(crate) front_end: &'static dyn FrontEnd,
    pub(crate) caps: DeviceCaps,
    /// What INIT_HCA was given.
    pub(crate) init: InitHca,
    pub(crate) now: Instant,
    powered_on: Instant,
    pub(crate) memory: Memory,
    pub(crate) events: Events,
    pub(crate) cqs: Table<Cq>,
    pub(crate) srqs: Table<Srq>,
    pub(crate) groups: Groups,
    /// The numbers of port 1's QP0 and QP1. Those of port 2 follow them.
    pub(crate) special_qps: [Option<u32>; 2],
    pub(crate) agent: Agent,
    /// Secure-host firmware has been told to answer the subnet manager's Sets itself.
    pub(crate) intercepts_sets: bool,
    /// Its answers that have yet to leave, each with its port.
    pub(crate) responses: VecDeque<(u8, Message)>,
    /// Of QPs.
    pub(crate) schedule: Schedule,
    /// Of the CQs whose moderation holds an event back.
    pub(crate) held_events: Schedule,
    pub(crate) errors: ErrorCounts,
    pub(crate) violations: Violations,
    pub(crate) injector: Injector,
    pub(crate) tracer: Tracer,
}

fn new_agent(config: &Config, index: usize) -> Agent {
    let model = config.model;
    let node = NodeInfo::zeroed()
        .with_node_type(NodeType::ADAPTER)
        .with_ports(config.ports)
        .with_device_id(model.device_id)
        .with_pkeys(config.profile.pkeys)
        .with_revision(config.revision().into());
    let name = format!("mlxrs-emu {} {index}", model.name);
    let mut agent = Agent::new(
        node,
        index as u8 + 1,
        &name,
        model.speeds,
        model.family.max_mtu(),
    );
    if config.has(Feature::Migration) {
        agent.add_capability(port_capability::PATH_MIGRATION);
    }
    agent
}

impl Adapter {
    pub(crate) fn new(config: &Config, index: usize, now: Instant) -> anyhow::Result<Self> {
        let front_end = config.family().front_end();
        let device = Device {
            index,
            config: config.clone(),
            front_end,
            caps: config.caps(),
            init: InitHca::zeroed(),
            now,
            powered_on: now,
            memory: Memory::new(config.family())?,
            events: Events::new(Function::new(config)),
            cqs: Table::default(),
            srqs: Table::default(),
            groups: Groups::default(),
            special_qps: [None; 2],
            agent: new_agent(config, index),
            intercepts_sets: false,
            responses: VecDeque::new(),
            schedule: Schedule::default(),
            held_events: Schedule::default(),
            errors: ErrorCounts::default(),
            violations: Violations::default(),
            injector: Injector::new(index, &config.faults),
            tracer: Tracer::new(index, config.trace),
        };
        let mut adapter = Self {
            firmware: Firmware::new(config),
            qps: Table::default(),
            device,
            claimed: false,
            health: Health::at_power_on(config),
            activity: Default::default(),
            interrupted: false,
            lacks_bars: false,
            last_doorbell_word: FxHashMap::default(),
        };
        adapter.apply_lasting_faults();
        Ok(adapter)
    }

    /// Forgets all that came with or after INIT_HCA.
    pub(crate) fn close(&mut self) {
        let device = &mut self.device;
        self.qps = Table::default();
        device.cqs = Table::default();
        device.srqs = Table::default();
        device.groups = Groups::default();
        device.special_qps = [None; 2];
        device.schedule = Schedule::default();
        device.held_events = Schedule::default();
        device.errors = ErrorCounts::default();
        device.agent = new_agent(&device.config, device.index);
        device.intercepts_sets = false;
        device.responses.clear();
        device.events.clear();
        device.memory.configure(Tables::default(), None);
    }

    fn reset(&mut self) {
        log::debug!("hca{}: reset", self.device.index);
        self.interrupted |= self.firmware.stage == Stage::Open;
        self.close();
        self.firmware = Firmware::new(&self.device.config);
        self.device.memory.icm = Icm::default();
        self.health = Health::Well;
        self.device.violations.forget_lies();
    }

    pub(crate) fn power_cycle(&mut self) {
        self.reset();
        self.claimed = false;
        self.interrupted = false;
        self.lacks_bars = false;
        self.health = Health::at_power_on(&self.device.config);
        self.lose_config_space();
        self.apply_lasting_faults();
    }

    fn lose_config_space(&mut self) {
        self.device.events.function.reset(&self.device.config);
        self.device.memory.bus.mastering = false;
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.firmware
            .next_deadline()
            .into_iter()
            .chain(self.device.schedule.next_deadline())
            .chain(self.device.held_events.next_deadline())
            .chain(self.device.violations.next_deadline(self.device.now))
            .chain(self.device.responses.front().map(|_| self.device.now))
            .min()
    }

    fn check_access(&self, bar: u8, offset: usize, length: usize) -> Checked {
        let size = self
            .device
            .events
            .function
            .bar_sizes()
            .get(usize::from(bar))
            .copied();
        let inside = offset
            .checked_add(length)
            .is_some_and(|end| end as u64 <= size.unwrap_or(0));
        let aligned = bar == hca::infinihost::DDR_BAR || (offset | length) % 4 == 0;
        require!(
            inside && aligned,
            BadRegister,
            "{length} bytes at {offset:#x} in BAR {bar}"
        );
        Ok(())
    }

    pub(crate) fn read_bar(&mut self, bar: u8, offset: usize, data: &mut [u8]) {
        self.activity.reads += 1;
        data.fill(0xff);
        if !self.decodes(bar, offset) {
            return;
        }
        let result = self.check_access(bar, offset, data.len()).and_then(|()| {
            if bar == hca::infinihost::DDR_BAR {
                self.device.memory.ddr(offset, data.len()).read(0, data);
                return Ok(());
            }
            for (offset, word) in (offset..).step_by(4).zip(data.chunks_exact_mut(4)) {
                let value = self.read_register(offset).filter(|_| bar == CONTROL_BAR);
                let value = value
                    .ok_or_else(|| violation!(BadRegister, "read at {offset:#x} in BAR {bar}"))?;
                word.copy_from_slice(&value.to_be_bytes());
            }
            Ok(())
        });
        self.device.violations.check(result);
    }

    pub(crate) fn write_bar(&mut self, bar: u8, offset: usize, data: &[u8]) {
        if bar == UAR_BAR || bar == CONTROL_BAR && hcr_word(offset).is_none() {
            self.activity.doorbells += 1;
        }
        if !self.decodes(bar, offset) {
            return;
        }
        let result = self.check_access(bar, offset, data.len()).and_then(|()| {
            if bar == hca::infinihost::DDR_BAR {
                self.device.memory.ddr(offset, data.len()).write(0, data);
                return Ok(());
            }
            for (offset, word) in (offset..).step_by(4).zip(data.chunks_exact(4)) {
                let word = [word[0], word[1], word[2], word[3]];
                match bar {
                    _ if self.clears_interrupt(bar, offset, u32::from_be_bytes(word)) => {
                        self.device.events.function.clear_intx()
                    }
                    UAR_BAR if self.interrupted => {}
                    UAR_BAR => self.write_doorbell(offset, u32::from_ne_bytes(word))?,
                    _ => self.write_register(offset, u32::from_be_bytes(word))?,
                }
            }
            Ok(())
        });
        self.device.violations.check(result);
    }

    fn read_register(&mut self, offset: usize) -> Option<u32> {
        if let Some(word) = hcr_word(offset) {
            Some(u32::from_be(self.firmware.hcr.words()[word]))
        } else if let Some(word) = self.read_error_buffer(offset) {
            Some(word)
        } else {
            self.device.front_end.read_register(self, offset)
        }
    }

    fn clears_interrupt(&self, bar: u8, offset: usize, value: u32) -> bool {
        let (own_bar, register) = self.device.config.profile.clear_interrupt;
        let (pin_word, pin_mask) = registers::bit_position(INTA_PIN);
        (bar, offset, value) == (own_bar, register + pin_word, pin_mask)
    }

    fn write_register(&mut self, offset: usize, value: u32) -> Checked {
        if let Some(word) = hcr_word(offset) {
            self.write_hcr(word, value)
        } else if (offset, value) == (registers::RESET, registers::RESET_VALUE) {
            self.reset_by_software();
            Ok(())
        } else {
            let result = self.device.front_end.write_register(self, offset, value);
            let result = result.map(|result| if self.interrupted { Ok(()) } else { result });
            result.unwrap_or_else(|| {
                Err(violation!(
                    BadRegister,
                    "write of {value:#x} at {offset:#x}"
                ))
            })
        }
    }

    fn write_doorbell(&mut self, offset: usize, word: u32) -> Checked {
        let (page, offset) = (offset / PAGE_SIZE, offset % PAGE_SIZE);
        let reserved = usize::from(self.device.caps.reserved_uars())
            + usize::from(self.device.config.has_quirk(Quirk::ExtraUar));
        require!(page >= reserved, BadDoorbell, "UAR {page} is firmware's");
        let previous = self.last_doorbell_word.insert(page, word).unwrap_or(0);
        let result =
            self.device
                .front_end
                .write_doorbell(self, page as u32, offset, [previous, word]);
        result.unwrap_or_else(|| {
            Err(violation!(
                BadRegister,
                "write at {offset:#x} in UAR {page}"
            ))
        })
    }
}

fn hcr_word(offset: usize) -> Option<usize> {
    offset
        .checked_sub(registers::HCR)
        .filter(|&offset| offset < Hcr::SIZE)
        .map(|offset| offset / 4)
}

/// Checks that a doorbell for object `number` came through the UAR that the object belongs to.
pub(crate) fn check_uar(number: u32, own: u32, used: u32) -> Checked {
    require!(
        own == used,
        BadDoorbell,
        "queue {number:#x} belongs to UAR {own}, not {used}"
    );
    Ok(())
}

impl Device {
    /// The ticks since power-on, if firmware offers a clock.
    pub(crate) fn clock(&self) -> Option<u64> {
        let nanoseconds = self.now.duration_since(self.powered_on).as_nanos();
        self.caps
            .timestamps()
            .then(|| (nanoseconds * u128::from(CLOCK_MHZ) / 1000) as u64)
    }

    /// Reports an event to the EQ that has asked for its type, if any has.
    pub(crate) fn raise(&mut self, event: Eqe) {
        let result = self.events.raise(&self.memory, event);
        self.violations.check(result);
    }

    pub(crate) fn raise_for(&mut self, kind: EventType, object: u32) {
        self.raise(Eqe::zeroed().with_kind(kind).with_object(object));
    }

    /// Reports the driver's part in a fault, if it had one.
    pub(crate) fn note(&mut self, fault: Fault) {
        if let Fault::Violation(violation) = fault {
            self.violations.report(violation);
        }
    }

    pub(crate) fn report_port_changes(&mut self) {
        for number in 1..=self.config.ports {
            let Some(port) = self.agent.port_mut(number) else {
                continue;
            };
            let active = port.is_active();
            if std::mem::replace(&mut port.reported_active, active) != active {
                log::info!("hca{}: port {number} is {}", self.index, port.info.state());
                let change = if active {
                    PortChange::ACTIVE
                } else {
                    PortChange::DOWN
                };
                let event = Eqe::zeroed().with_kind(EventType::PORT_CHANGE);
                self.raise(event.with_port_change(change).with_port(number));
            }
        }
    }
}
