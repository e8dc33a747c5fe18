// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decodes accesses to configuration space, with its fault console and its activity counts.

use super::activity::ACTIVITY;
use super::lifecycle::{Adapter, Health};
use super::warnings::{warn_of_cable, warn_of_overheating};
use crate::firmware::icm::resume_firmware;
use crate::injection::{Effect, Occasion, FAULT_CONSOLE};
use crate::pci::COMMAND;

impl Adapter {
    /// Reads configuration space.
    pub fn read_config(&self, offset: usize, data: &mut [u8]) {
        data.fill(0xff);
        if FAULT_CONSOLE.contains(&offset) {
            let console = &self.hca.device.monitor.injector.console[offset - FAULT_CONSOLE.start..];
            data.iter_mut()
                .zip(console)
                .for_each(|(to, from)| *to = *from);
        } else if ACTIVITY.contains(&offset) && self.answers() {
            let counts = self.activity.bytes().skip(offset - ACTIVITY.start);
            data.iter_mut()
                .zip(counts)
                .for_each(|(to, from)| *to = from);
        } else if self.answers() {
            self.hca.device.pci.read_config(offset, data);
        }
    }

    /// Writes configuration space.
    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        if FAULT_CONSOLE.contains(&offset) {
            let injector = &mut self.hca.device.monitor.injector;
            if let Some(line) = injector.type_in(offset - FAULT_CONSOLE.start, data) {
                self.obey(&line);
            }
        } else if self.answers() {
            self.bars_disabled &= !(offset..offset + data.len()).contains(&COMMAND);
            let function = &mut self.hca.device.pci;
            function.write_config(offset, data);
            let mastering = function.is_bus_master();
            if !std::mem::replace(&mut self.hca.device.memory.bus.mastering, mastering) && mastering
            {
                let result = resume_firmware(&mut self.hca);
                self.hca.device.monitor.violations.check(result);
            }
        }
    }

    /// Obeys a line that the guest has written to the fault console.
    fn obey(&mut self, line: &str) {
        let device = &mut self.hca.device;
        let check = |fault: &_| device.params.config.check_fault(fault);
        device.monitor.injector.obey(line, check);
        if line == "clear" {
            self.commands.release_held(device.clock.now);
        }
        if line == "clear" && self.health == Health::Gone {
            self.reset();
            // The driver could not release the ownership semaphore, and a card that has lost its
            // PCI link would not keep it.
            self.hca.claimed = false;
        }
        match self.hca.device.monitor.injector.strike(Occasion::Request) {
            Some(Effect::Overheat) => warn_of_overheating(&mut self.hca.device),
            Some(Effect::BadCable(port)) => warn_of_cable(&mut self.hca.device, port),
            Some(effect) => self.stop(effect),
            None => {}
        }
        self.apply_lasting_faults();
    }
}
