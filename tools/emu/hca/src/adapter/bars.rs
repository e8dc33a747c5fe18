// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decodes accesses to the BARs, and passes on those that are the chip's own.

use hca::command::Hcr;
use hca::registers::{self, CONTROL_BAR, UAR_BAR};
use hca::PAGE_SIZE;

use super::lifecycle::{Adapter, Health};
use crate::config::Quirk;
use crate::firmware::query::{error_buffer, INTA_PIN};
use crate::violation::Checked;

impl Adapter {
    /// Reads from a BAR.
    pub fn read_bar(&mut self, bar: u8, offset: usize, data: &mut [u8]) {
        self.activity.reads += 1;
        data.fill(0xff);
        if !self.decodes(bar, offset) {
            return;
        }
        let result = self.check_access(bar, offset, data.len()).and_then(|()| {
            if self.chip.registers.is_ddr_bar(bar) {
                let ddr = self.hca.device.memory.ddr(offset, data.len());
                ddr.read(0, data);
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
        self.hca.device.monitor.violations.check(result);
    }

    /// Writes to a BAR. The work that this starts is due at once.
    pub fn write_bar(&mut self, bar: u8, offset: usize, data: &[u8]) {
        if bar == UAR_BAR || bar == CONTROL_BAR && hcr_word(offset).is_none() {
            self.activity.doorbells += 1;
        }
        if !self.decodes(bar, offset) {
            return;
        }
        let result = self.check_access(bar, offset, data.len()).and_then(|()| {
            if self.chip.registers.is_ddr_bar(bar) {
                let ddr = self.hca.device.memory.ddr(offset, data.len());
                ddr.write(0, data);
                return Ok(());
            }
            for (offset, word) in (offset..).step_by(4).zip(data.chunks_exact(4)) {
                let word = [word[0], word[1], word[2], word[3]];
                match bar {
                    _ if self.clears_interrupt(bar, offset, u32::from_be_bytes(word)) => {
                        self.hca.device.pci.clear_intx()
                    }
                    UAR_BAR if self.hca.reset_while_open => {}
                    UAR_BAR => self.write_doorbell(offset, u32::from_ne_bytes(word))?,
                    _ => self.write_register(offset, u32::from_be_bytes(word))?,
                }
            }
            Ok(())
        });
        self.hca.device.monitor.violations.check(result);
    }

    /// Whether an access reaches the adapter. Processes may ring doorbells at any time, but a
    /// driver must leave the registers alone while a reset has the BARs disabled.
    fn decodes(&mut self, bar: u8, offset: usize) -> bool {
        if self.bars_disabled && bar != UAR_BAR {
            let access = violation!(BadRegister, "{offset:#x} in BAR {bar}, during a reset");
            self.hca.device.monitor.violations.report(access);
        }
        self.answers() && !self.bars_disabled
    }

    fn check_access(&self, bar: u8, offset: usize, length: usize) -> Checked {
        let sizes = self.hca.device.pci.bar_sizes();
        let size = sizes.get(usize::from(bar)).copied();
        let inside = offset
            .checked_add(length)
            .is_some_and(|end| end as u64 <= size.unwrap_or(0));
        let aligned = self.chip.registers.is_ddr_bar(bar) || (offset | length) % 4 == 0;
        require!(
            inside && aligned,
            BadRegister,
            "{length} bytes at {offset:#x} in BAR {bar}"
        );
        Ok(())
    }

    fn read_register(&mut self, offset: usize) -> Option<u32> {
        let (registers, errors) = (self.chip.registers, error_buffer(&self.hca.device));
        if let Some(word) = hcr_word(offset) {
            Some(u32::from_be(self.commands.hcr.words()[word]))
        } else if errors.contains(&offset) {
            Some(registers.error_word(self.health == Health::Halted, offset - errors.start))
        } else {
            registers.read(&mut self.hca, offset)
        }
    }

    fn clears_interrupt(&self, bar: u8, offset: usize, value: u32) -> bool {
        let (own_bar, register) = self.hca.device.params.config.profile.clear_interrupt;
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
            let result = self.chip.registers.write(&mut self.hca, offset, value);
            let result = result.map(|result| {
                if self.hca.reset_while_open {
                    Ok(())
                } else {
                    result
                }
            });
            result.unwrap_or_else(|| {
                Err(violation!(
                    BadRegister,
                    "write of {value:#x} at {offset:#x}"
                ))
            })
        }
    }

    fn write_hcr(&mut self, word: usize, value: u32) -> Checked {
        let hcr = &mut self.commands.hcr;
        let last_toggle = hcr.control().toggle();
        hcr.words_mut()[word] = value.to_be();
        let (control, opcode) = (hcr.control(), hcr.control().opcode());
        if word != Hcr::FIELD.control.word() || !control.go() || self.health == Health::Halted {
            return Ok(());
        }
        require!(
            self.health != Health::Unreset,
            CommandOrder,
            "{opcode} comes before the first reset"
        );
        require!(
            !self.chip.registers.hcr_toggles() || control.toggle() != last_toggle,
            CommandOrder,
            "{opcode} repeats the toggle"
        );
        let fatal = self.commands.post(&mut self.hca)?;
        self.activity.commands += 1;
        if let Some(effect) = fatal {
            self.stop(effect);
        }
        Ok(())
    }

    fn write_doorbell(&mut self, offset: usize, word: u32) -> Checked {
        let size = PAGE_SIZE << self.hca.device.params.init.log_uar_page_size();
        let (page, offset) = (offset / size, offset % size);
        let reserved = usize::from(self.hca.device.params.caps.reserved_uars())
            + usize::from(self.hca.device.has_quirk(Quirk::ExtraUar));
        require!(page >= reserved, BadDoorbell, "UAR {page} is firmware's");
        let previous = self.last_doorbell_word.insert(page, word).unwrap_or(0);
        let result = self.chip.registers.write_doorbell(
            &mut self.hca,
            page as u32,
            offset,
            [previous, word],
        );
        result.unwrap_or_else(|| {
            Err(violation!(
                BadRegister,
                "write at {offset:#x} in UAR {page}"
            ))
        })
    }
}

/// The index of the HCR's word at `offset` in the control BAR.
fn hcr_word(offset: usize) -> Option<usize> {
    offset
        .checked_sub(registers::HCR)
        .filter(|&offset| offset < Hcr::SIZE)
        .map(|offset| offset / 4)
}
