// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An adapter from power-on to unplugging: its resets, its failures and its timers.

use std::time::Instant;

use rustc_hash::FxHashMap;
use topology::Node;

use super::activity::Activity;
use crate::chip::{self, Chip};
use crate::completion;
use crate::config::{Config, Quirk};
use crate::device::Device;
use crate::firmware::{CommandQueue, Firmware, Hca, Stage};
use crate::injection::{Effect, Injector, Occasion};
use crate::memory::{Bus, Icm, Memory};
use crate::pci::Function;
use crate::transport::frame_receiver;
use crate::violation::Violation;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Well,
    /// A boot ROM has used the adapter, which takes no command before a reset.
    Unreset,
    /// After a catastrophic error, the adapter obeys nothing but a reset.
    Halted,
    /// The adapter does not answer on the bus before this time.
    Resetting(Instant),
    /// The adapter does not answer on the bus until the faults are cleared.
    Gone,
}

impl Health {
    fn at_power_on(config: &Config) -> Self {
        match config.has_quirk(Quirk::BootRom) {
            true => Self::Unreset,
            false => Self::Well,
        }
    }
}

/// One adapter.
pub struct Adapter {
    pub(super) chip: &'static Chip,
    pub(super) hca: Hca,
    pub(super) commands: CommandQueue,
    pub(super) health: Health,
    pub(super) activity: Activity,
    /// Whether a reset has disabled the BARs, until the driver restores the PCI Command register.
    pub(super) bars_disabled: bool,
    /// The word last written to each UAR page, which is the first half of a 64-bit doorbell.
    pub(super) last_doorbell_word: FxHashMap<usize, u32>,
}

fn new_function(chip: &Chip, config: &Config) -> Function {
    let registers = chip.registers;
    Function::new(
        config,
        registers.bar_sizes(config),
        registers.msix_vectors(),
    )
}

impl Adapter {
    /// Powers an adapter on at `now`. It has the GUIDs of `node`, and `index` names it in logs.
    pub fn new(config: &Config, node: &Node, index: usize, now: Instant) -> anyhow::Result<Self> {
        let chip = chip::of(config);
        let (pci, memory) = (new_function(chip, config), Memory::new(chip.memory)?);
        let device = Device::new(chip::params(config, node), pci, memory, index, now);
        let mut adapter = Self {
            chip,
            hca: Hca::new(device, chip.firmware),
            commands: CommandQueue::new(config),
            health: Health::at_power_on(config),
            activity: Activity::default(),
            bars_disabled: false,
            last_doorbell_word: FxHashMap::default(),
        };
        adapter.apply_lasting_faults();
        Ok(adapter)
    }

    /// The adapter's PCI function, for connecting its interrupts.
    pub fn function(&mut self) -> &mut Function {
        &mut self.hca.device.pci
    }

    /// The memory that the adapter can reach.
    pub fn bus(&mut self) -> &mut Bus {
        &mut self.hca.device.memory.bus
    }

    /// The violations since the last call.
    #[inline]
    pub fn take_violations(&mut self) -> Vec<Violation> {
        self.hca.device.monitor.violations.take()
    }

    /// Sets the adapter's clock.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.hca.device.clock.now = now;
        self.hca.device.monitor.violations.summarize(now);
    }

    /// When the adapter next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let Device {
            clock,
            queues,
            ports,
            ethernet,
            monitor,
            ..
        } = &self.hca.device;
        self.commands
            .next_deadline()
            .into_iter()
            .chain(queues.qp_timers.next_deadline())
            .chain(queues.cq_timers.next_deadline())
            .chain(ethernet.next_deadline())
            .chain(monitor.violations.next_deadline(clock.now))
            .chain(ports.outbox.front().map(|_| clock.now))
            .min()
    }

    /// Does the work that is due and sends no packet: commands, moderated CQ events, and frames
    /// that have waited for a receive WQE.
    pub fn run(&mut self) {
        self.commands.run_due(&mut self.hca, self.chip.commands);
        let Hca { qps, device, .. } = &mut self.hca;
        completion::release_held_events(device);
        if device.ethernet.next_deadline().is_some() {
            (1..=device.params.config.ports)
                .for_each(|port| frame_receiver::drain(qps, device, port));
        }
    }

    /// Resets the adapter as a reboot of its host does.
    pub fn power_cycle(&mut self) {
        self.reset();
        self.hca.claimed = false;
        self.hca.reset_while_open = false;
        self.bars_disabled = false;
        self.health = Health::at_power_on(&self.hca.device.params.config);
        self.lose_config_space();
        self.apply_lasting_faults();
    }

    /// Forgets the guest's memory and interrupts, and the faults that it asked for, and resets.
    pub fn unplug(&mut self) {
        let device = &mut self.hca.device;
        let config = &device.params.config;
        device.memory.bus = Bus::default();
        device.pci = new_function(self.chip, config);
        device.monitor.injector = Injector::new(device.monitor.index, &config.faults);
        self.power_cycle();
    }

    pub(super) fn reset(&mut self) {
        let hca = &mut self.hca;
        log::debug!("hca{}: reset", hca.device.monitor.index);
        hca.reset_while_open |= hca.firmware.stage == Stage::Open;
        hca.close();
        (hca.filters_accesses, hca.guards_reads) = (false, false);
        hca.firmware = Firmware::default();
        hca.device.memory.icm = Icm::default();
        hca.device.monitor.violations.forget_garbled();
        self.commands = CommandQueue::new(&hca.device.params.config);
        self.health = Health::Well;
    }

    pub(super) fn reset_by_software(&mut self) {
        // A driver that resumes follows bus mastering with a command. If a reset follows instead,
        // the firmware that was running is an earlier driver's.
        if self.hca.firmware.unattended {
            self.hca.device.monitor.violations.report(violation!(
                LeftRunning,
                "bus mastering came back under firmware that an earlier driver had started"
            ));
        }
        self.reset();
        self.bars_disabled = self.chip.registers.reset_disables_bars();
        let injector = &mut self.hca.device.monitor.injector;
        if let Some(Effect::SlowReset(time)) = injector.strike(Occasion::Reset) {
            self.lose_config_space();
            self.health = Health::Resetting(self.hca.device.clock.now + time);
        }
    }

    /// Stops all work and takes the links down, as the `catastrophe` and `vanish` faults do.
    pub(super) fn stop(&mut self, effect: Effect) {
        let stuck = self.commands.hcr;
        self.reset();
        self.commands.hcr = stuck;
        self.health = match effect {
            Effect::Vanish => Health::Gone,
            _ => Health::Halted,
        };
    }

    fn lose_config_space(&mut self) {
        self.hca.device.pci.reset();
        self.hca.device.memory.bus.mastering = false;
    }

    /// Whether the adapter answers on the bus. If it does not, reads give all ones.
    pub(super) fn answers(&self) -> bool {
        match self.health {
            Health::Well | Health::Unreset | Health::Halted => true,
            Health::Resetting(end) => end <= self.hca.device.clock.now,
            Health::Gone => false,
        }
    }

    pub(super) fn apply_lasting_faults(&mut self) {
        let device = &mut self.hca.device;
        device.pci.loses_messages = device.monitor.injector.holds(Effect::LoseInterrupts);
    }
}
