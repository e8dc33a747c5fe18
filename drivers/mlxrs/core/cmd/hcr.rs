// SPDX-License-Identifier: GPL-2.0

//! The host command register.

use super::command::Answer;
use hca::{
    command::{
        Hcr,
        HcrControl,
        POLL_TOKEN, //
    },
    registers::HCR, //
};
use kernel::{
    io::poll::read_poll_timeout,
    time::Delta, //
};
use support::pci::Registers;

const CONTROL: usize = HCR + Hcr::FIELD.control.offset;
const OUTPUT: usize = HCR + Hcr::FIELD.output.offset;

const POLL_INTERVAL: Delta = Delta::from_micros(20);
const ACCEPT_TIMEOUT: Delta = Delta::from_secs(10);

/// What went wrong, for the log.
type Fault = &'static str;

pub(super) struct Register {
    /// The toggle bit of the last command, on chips that have one.
    toggle: Option<bool>,
}

impl Register {
    /// The register of an adapter that has just been reset.
    pub(super) fn new(toggles: bool) -> Self {
        Self {
            toggle: toggles.then_some(false),
        }
    }

    /// Starts a command whose answer comes as an event.
    pub(super) fn post_for_event(&mut self, registers: &Registers, hcr: Hcr) -> Result<(), Fault> {
        self.post(registers, hcr.with_control(hcr.control().with_event(true)))
    }

    /// Runs a command, and polls for its answer.
    pub(super) fn poll(
        &mut self,
        registers: &Registers,
        hcr: Hcr,
        timeout: Delta,
    ) -> Result<Answer, Fault> {
        self.post(registers, hcr.with_token(POLL_TOKEN))?;
        let control = self.wait_idle(registers, timeout, "not completed")?;
        let (high, low) = (registers.read32(OUTPUT), registers.read32(OUTPUT + 4));
        Ok((control.status(), u64::from(high) << 32 | u64::from(low)))
    }

    fn post(&mut self, registers: &Registers, hcr: Hcr) -> Result<(), Fault> {
        self.wait_idle(registers, ACCEPT_TIMEOUT, "the command register stays busy")?;
        self.toggle = self.toggle.map(|toggle| !toggle);
        let control = hcr
            .control()
            .with_go(true)
            .with_toggle(self.toggle == Some(true));

        // One word at a time, as a PCI-X bridge must not merge them, and the control word last.
        let words = *hcr.with_control(control).words();
        for (offset, word) in (HCR..).step_by(4).zip(words) {
            registers.write32(offset, u32::from_be(word));
        }
        Ok(())
    }

    fn wait_idle(
        &self,
        registers: &Registers,
        timeout: Delta,
        late: Fault,
    ) -> Result<HcrControl, Fault> {
        let decode = |word: u32| HcrControl::from_words([word.to_be()]);
        let is_idle = |control: HcrControl| {
            !control.go() && self.toggle.is_none_or(|toggle| toggle == control.toggle())
        };
        match read_poll_timeout(
            || Ok(registers.read32(CONTROL)),
            |&word| word == u32::MAX || is_idle(decode(word)),
            POLL_INTERVAL,
            timeout,
        ) {
            Ok(u32::MAX) => Err("the adapter is gone"),
            Ok(word) => Ok(decode(word)),
            Err(_) => Err(late),
        }
    }
}
