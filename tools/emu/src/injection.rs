// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults that a user asks for: on the command line, or from the guest through configuration space.

mod syntax;

use std::{ops::Range, time::Duration};

use anyhow::{ensure, Result};
use hca::command::{Opcode, Status};

use crate::{chip::Family, config::Quirk, Config};

/// Where in configuration space a guest writes a line of text, and then reads the answer.
pub const FAULT_CONSOLE: Range<usize> = 0xb0..0x100;
/// Bounds the memory that a guest can make them take.
const MAX_INJECTIONS: usize = 64;

const TEARDOWN: [Opcode; 12] = [
    Opcode::SYS_DIS,
    Opcode::DISABLE_LAM,
    Opcode::CLOSE_HCA,
    Opcode::CLOSE_PORT,
    Opcode::HW2SW_MPT,
    Opcode::HW2SW_EQ,
    Opcode::HW2SW_CQ,
    Opcode::HW2SW_SRQ,
    Opcode::TO_RST_QP,
    Opcode::UNMAP_ICM,
    Opcode::UNMAP_ICM_AUX,
    Opcode::UNMAP_FA,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Refuse(Status),
    /// The command neither runs nor is answered.
    Drop,
    /// It runs, and is not answered.
    Mute,
    /// It runs once the faults are cleared.
    Hold,
    Delay(Duration),
    DelayReply(Duration),
    /// A word of its output mailbox is replaced.
    Garble(Garble),
    Catastrophe,
    Vanish,
    Overheat,
    BadCable(u8),
    NoMarker,
    LoseMessage,
    StrayQp,
    StrayIndex,
    SlowReset(Duration),
    CutCable(u8),
    LoseInterrupts,
    FewObjects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Garble {
    pub(crate) word: usize,
    pub(crate) value: u32,
}

/// What can set a fault off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// `None` stands for every opcode.
    Command(Option<Opcode>),
    Marker,
    Message,
    Completion,
    Reset,
    /// The guest has asked for the fault.
    Request,
    /// The fault lasts until it is cleared.
    Always,
}

/// One fault, and when it strikes. [`OPTIONS_HELP`](crate::OPTIONS_HELP) has the syntax.
#[derive(Clone, Debug)]
pub(crate) struct Injection {
    effect: Effect,
    pub(crate) occasion: Occasion,
    /// Commands that take something back from the adapter are no occasions.
    spares_teardown: bool,
    /// Occasions to let pass before it next strikes.
    skip: u32,
    every: u32,
    /// `None` has no end.
    left: Option<u32>,
}

impl Injection {
    /// Whether it is an event, which nobody would hear before a driver has started.
    pub(crate) fn is_event(&self) -> bool {
        matches!(self.effect, Effect::Overheat | Effect::BadCable(_))
    }

    fn check_possible(&self, config: &Config) -> Result<()> {
        ensure!(
            !self.is_event() || config.family() == Family::ConnectX,
            "only connectx3 has this event"
        );
        if let Effect::BadCable(port) = self.effect {
            ensure!(
                config.has_quirk(Quirk::CableEvents),
                "this fault needs quirk=cable-events"
            );
            ensure!(port <= config.ports, "there is no port {port}");
        }
        Ok(())
    }

    fn strikes(&mut self, occasion: Occasion) -> bool {
        let any_command =
            self.occasion == Occasion::Command(None) && matches!(occasion, Occasion::Command(_));
        let spared = self.spares_teardown
            && TEARDOWN
                .map(|opcode| Occasion::Command(Some(opcode)))
                .contains(&occasion);
        if spared || self.occasion != occasion && !any_command {
            return false;
        }
        let due = self.skip == 0;
        self.skip = if due { self.every } else { self.skip } - 1;
        self.left = self.left.map(|left| left - u32::from(due));
        due
    }
}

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

    /// What goes wrong on this occasion. The oldest fault that is due hides it from the later ones.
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

    /// Obeys a line, and leaves the answer in the console: `ok` and the count of strikes, or why not.
    pub(crate) fn obey(&mut self, line: &str, config: &Config) {
        let answer = match self.apply(line, config) {
            Ok(()) => format!("ok {}\n", self.struck),
            Err(error) => format!("{error:#}\n"),
        };
        let mut bytes = answer.bytes();
        self.console.fill_with(|| bytes.next().unwrap_or(0));
    }

    fn apply(&mut self, line: &str, config: &Config) -> Result<()> {
        match line {
            "count" => {}
            "clear" => *self = Self::new(self.adapter, &[]),
            _ => {
                ensure!(
                    self.injections.len() < MAX_INJECTIONS,
                    "there are {MAX_INJECTIONS} faults already"
                );
                let injection: Injection = line.parse()?;
                injection.check_possible(config)?;
                self.injections.push(injection);
            }
        }
        Ok(())
    }
}
