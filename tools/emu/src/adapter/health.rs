// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The injected faults that stop a whole adapter, and configuration space, where they are asked for.

use std::time::Instant;

use hca::registers::UAR_BAR;

use super::Adapter;
use crate::{
    chip::Family,
    config::Quirk,
    injection::{Effect, Occasion, FAULT_CONSOLE},
    pci::COMMAND,
    Config,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Well,
    /// A boot ROM has used it, and it takes no command before a reset.
    Unreset,
    /// It has had a catastrophic error, and obeys nothing but a reset.
    Halted,
    /// It does not answer on the bus before then.
    Resetting(Instant),
    /// It does not answer until the faults are cleared.
    Gone,
}

impl Health {
    pub(super) fn at_power_on(config: &Config) -> Self {
        match config.has_quirk(Quirk::BootRom) {
            true => Self::Unreset,
            false => Self::Well,
        }
    }
}

impl Adapter {
    /// Whether accesses reach it. Otherwise reads give all ones.
    pub(super) fn answers(&self) -> bool {
        match self.health {
            Health::Well | Health::Unreset | Health::Halted => true,
            Health::Resetting(end) => end <= self.device.now,
            Health::Gone => false,
        }
    }

    /// Whether an access to a BAR reaches it. Processes may ring doorbells at any time, but a
    /// driver must leave an InfiniHost alone during its reset.
    pub(super) fn decodes(&mut self, bar: u8, offset: usize) -> bool {
        if self.lacks_bars && bar != UAR_BAR {
            let access = violation!(BadRegister, "{offset:#x} in BAR {bar}, during a reset");
            self.device.violations.report(access);
        }
        self.answers() && !self.lacks_bars
    }

    /// Stops all work and takes the links down, for a catastrophe or for good.
    pub(crate) fn stop(&mut self, effect: Effect) {
        let stuck = self.firmware.hcr;
        self.reset();
        self.firmware.hcr = stuck;
        self.health = if effect == Effect::Vanish {
            Health::Gone
        } else {
            Health::Halted
        };
    }

    pub(super) fn reset_by_software(&mut self) {
        // A driver that resumes goes on with commands. One that resets does not know this firmware.
        if self.firmware.unattended {
            self.device.violations.report(violation!(
                LeftRunning,
                "bus mastering came back under firmware that an earlier driver had started"
            ));
        }
        self.reset();
        self.lacks_bars = self.device.config.family() != Family::ConnectX;
        if let Some(Effect::SlowReset(time)) = self.device.injector.strike(Occasion::Reset) {
            self.lose_config_space();
            self.health = Health::Resetting(self.device.now + time);
        }
    }

    pub(crate) fn read_config(&self, offset: usize, data: &mut [u8]) {
        data.fill(0xff);
        if FAULT_CONSOLE.contains(&offset) {
            let console = &self.device.injector.console[offset - FAULT_CONSOLE.start..];
            data.iter_mut()
                .zip(console)
                .for_each(|(to, from)| *to = *from);
        } else if super::ACTIVITY.contains(&offset) && self.answers() {
            let counts = self.activity.bytes().skip(offset - super::ACTIVITY.start);
            data.iter_mut()
                .zip(counts)
                .for_each(|(to, from)| *to = from);
        } else if self.answers() {
            self.device.events.function.read_config(offset, data);
        }
    }

    pub(crate) fn write_config(&mut self, offset: usize, data: &[u8]) {
        if FAULT_CONSOLE.contains(&offset) {
            if let Some(line) = self
                .device
                .injector
                .type_in(offset - FAULT_CONSOLE.start, data)
            {
                self.obey(&line);
            }
        } else if self.answers() {
            self.lacks_bars &= !(offset..offset + data.len()).contains(&COMMAND);
            let function = &mut self.device.events.function;
            function.write_config(offset, data);
            let mastering = function.is_bus_master();
            if !std::mem::replace(&mut self.device.memory.bus.mastering, mastering) && mastering {
                let result = self.resume_firmware();
                self.device.violations.check(result);
            }
        }
    }

    fn obey(&mut self, line: &str) {
        self.device.injector.obey(line, &self.device.config);
        if line == "clear" {
            self.firmware.release_held(self.device.now);
        }
        if line == "clear" && self.health == Health::Gone {
            self.reset();
            // Its driver could not give it back, and no card keeps that over the loss of its link.
            self.claimed = false;
        }
        match self.device.injector.strike(Occasion::Request) {
            Some(Effect::Overheat) => self.device.warn_of_overheating(),
            Some(Effect::BadCable(port)) => self.device.warn_of_cable(port),
            Some(effect) => self.stop(effect),
            None => {}
        }
        self.apply_lasting_faults();
    }

    pub(crate) fn apply_lasting_faults(&mut self) {
        self.device.events.function.loses_messages =
            self.device.injector.holds(Effect::LoseInterrupts);
    }
}
