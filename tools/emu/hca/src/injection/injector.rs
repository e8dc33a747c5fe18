// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The faults that are set up in one adapter, and the console through which a guest adds to them.

use std::ops::Range;

use anyhow::{ensure, Result};

use super::fault::{Effect, Injection, Occasion};

/// Where in configuration space a guest writes a line of text, and then reads the answer.
pub const FAULT_CONSOLE: Range<usize> = 0xb0..0x100;
/// Bounds the memory that a guest can make the list of faults take.
const MAX_INJECTIONS: usize = 64;

/// The faults of one adapter. They outlive its resets.
pub(crate) struct Injector {
    adapter: usize,
    injections: Vec<Injection>,
    struck: u64,
    pub(crate) console: [u8; FAULT_CONSOLE.end - FAULT_CONSOLE.start],
}

impl Injector {
    pub(crate) fn new(adapter: usize, injections: &[Injection]) -> Self {
        Self {
            adapter,
            injections: injections.into(),
            struck: 0,
            console: [0; FAULT_CONSOLE.end - FAULT_CONSOLE.start],
        }
    }

    /// What goes wrong on this occasion. Faults after the first that strikes do not count it.
    pub(crate) fn strike(&mut self, occasion: Occasion) -> Option<Effect> {
        let index = self
            .injections
            .iter_mut()
            .position(|injection| injection.strikes(occasion))?;
        let Injection { effect, left, .. } = self.injections[index];
        if left == Some(0) {
            self.injections.remove(index);
        }
        self.struck += 1;
        log::info!("hca{}: injected {effect:?} at {occasion:?}", self.adapter);
        Some(effect)
    }

    /// Whether a lasting fault is in force.
    #[inline]
    pub(crate) fn holds(&self, effect: Effect) -> bool {
        self.injections
            .iter()
            .any(|injection| injection.effect == effect)
    }

    /// Takes a write to the console, and returns the line that it ends, if any.
    pub(crate) fn type_in(&mut self, offset: usize, data: &[u8]) -> Option<String> {
        let cells = self.console.iter_mut().skip(offset);
        cells.zip(data).for_each(|(cell, byte)| *cell = *byte);
        let line = self.console.split(|&byte| byte == b'\n').next()?;
        data.contains(&b'\n')
            .then(|| String::from_utf8_lossy(line).into())
    }

    /// Obeys a line, and leaves the answer in the console: `ok` and the count of strikes, or an
    /// error. `check` refuses the faults that this adapter cannot have.
    pub(crate) fn obey(&mut self, line: &str, check: impl FnOnce(&Injection) -> Result<()>) {
        let answer = match self.apply(line, check) {
            Ok(()) => format!("ok {}\n", self.struck),
            Err(error) => format!("{error:#}\n"),
        };
        let mut bytes = answer.bytes();
        self.console.fill_with(|| bytes.next().unwrap_or(0));
    }

    fn apply(&mut self, line: &str, check: impl FnOnce(&Injection) -> Result<()>) -> Result<()> {
        match line {
            "count" => {}
            "clear" => *self = Self::new(self.adapter, &[]),
            _ => {
                ensure!(
                    self.injections.len() < MAX_INJECTIONS,
                    "there are {MAX_INJECTIONS} faults already"
                );
                let injection: Injection = line.parse()?;
                check(&injection)?;
                self.injections.push(injection);
            }
        }
        Ok(())
    }
}
